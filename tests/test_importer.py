import pytest

import harness
from harness_datasets.catalog import load_dataset

DATASET = "synthetic:entities=200"


@pytest.fixture(scope="module")
def gmr_results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("own")
    harness.run("gmr", DATASET, out=directory, iterations=5, inline=True, quiet=True)
    return directory


def import_text(tmp_path, text, **options):
    (tmp_path / "picks.csv").write_bytes(text.encode())
    return harness.import_picks(tmp_path / "picks.csv", "theirs", DATASET, out=tmp_path / "out", **options)


def test_export_import_round_trip_preserves_metrics_and_table(command, gmr_results, tmp_path):
    harness.picks(gmr_results).to_csv(tmp_path / "picks.csv", index=False)
    arguments = ["-d", DATASET, "--name", "theirs", "--iterations", 5, "--out", tmp_path / "out", "--deterministic"]
    for _ in range(2):
        assert "theirs (imported)" in command("import", tmp_path / "picks.csv", *arguments)
    board = harness.leaderboard([gmr_results, tmp_path / "out"])
    assert board["name"].tolist() == ["gmr", "theirs (imported)"]
    assert len(board[["table", "n", "p@5", "score", "filled"]].drop_duplicates()) == 1


def list_findable_entities(category):
    dataset = load_dataset(DATASET)
    findable = dataset.gold.members[category] - set(dataset.seed_entities[category])
    return [dataset.graph.entities[entity] for entity in sorted(findable)]


def test_spreadsheet_csv_fills_slots_by_descending_score(tmp_path):
    correct, wrong = list_findable_entities("category1"), list_findable_entities("category2")
    lines = ["\ufeffOur system", "", "Score;Entity;Category", f"0,1; {correct[1]};category1"]
    lines += [f"0,5;{wrong[0]};CATEGORY1", ";;", f"0,9;{correct[0].upper()};Category1"]
    row = import_text(tmp_path, "\r\n".join(lines), iterations=2, picks_per_iteration=1).iloc[0]
    assert (row["p@2"], row["filled"]) == (50, 0.25)
    assert harness.picks(tmp_path / "out")["entity"].tolist() == [correct[0], wrong[0]]


def test_repeats_are_pooled_only_within_one_file(tmp_path):
    correct, wrong = list_findable_entities("category1")[0], list_findable_entities("category2")[0]
    import_text(tmp_path, f"repeat,category,entity\n1,category1,{correct}\n2,category1,{wrong}\n")
    import_text(tmp_path, f"repeat,category,entity\n3,category1,{correct}\n")
    assert harness.leaderboard(tmp_path / "out")["n"].tolist() == [1]
    board = harness.leaderboard(tmp_path / "out", superseded=True)
    assert board[["name", "n", "p@5"]].values.tolist() == [
        ["theirs (imported)", 1, 100],
        ["theirs (imported, older picks)", 2, 50],
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("category1,{a},1\ncategory1,{a},2", "line 3: .*already in that category"),
        ("category1,{seed},1", "line 2: .*seed entity"),
        ("category1,{a},1\ncategory1,{b},1", "line 3: .*over the quota"),
        ("category1,{a},0", "line 2: .*outside iterations 1 to 20"),
        ("category1,{a},soon", "line 2: the iteration is 'soon'"),
        ("category1,{a}x,1", "line 2: .*not an entity.*Nearest"),
        ("categry1,{a},1", "line 2: .*Did you mean category1"),
        (",{a},1", "line 2: .*needs both"),
        ("", "no picks"),
    ],
)
def test_invalid_row_is_reported_by_line_and_nothing_is_stored(tmp_path, lines, message):
    dataset, (a, b, *_) = load_dataset(DATASET), list_findable_entities("category1")
    seed = dataset.graph.entities[dataset.seed_entities["category1"][0]]
    with pytest.raises(harness.InputError, match=message):
        import_text(tmp_path, "category,entity,iteration\n" + lines.format(a=a, b=b, seed=seed), picks_per_iteration=1)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("heading", "values"), [("distance", (0.7, 0.1, 0.9)), ("Similarity", (0.7, 0.9, 0.1))])
def test_distance_or_similarity_orders_picks(tmp_path, heading, values):
    names = list_findable_entities("category1")[:3]
    lines = [f"category1,{name},{value}" for name, value in zip(names, values, strict=True)]
    import_text(tmp_path, "\n".join([f"category,entity,{heading}", *lines]), iterations=3, picks_per_iteration=1)
    assert harness.picks(tmp_path / "out")["entity"].tolist() == [names[1], names[0], names[2]]


def test_unread_column_is_reported_and_refused_if_it_has_another_order(tmp_path, caplog):
    template = "category,entity,loss\ncategory1,{},{{}}\ncategory1,{},{{}}\ncategory1,{},{{}}"
    template = template.format(*list_findable_entities("category1")[:3])
    with pytest.raises(harness.InputError, match="the column 'loss' may give the order"):
        import_text(tmp_path, template.format(2, 1, 3))
    import_text(tmp_path, template.format(1, 2, 3))
    assert "Columns not read: 'loss'" in caplog.text
