"""Drawing queries, and reading a user's."""

import pytest

from data.corpora import TAGGED
from harness_datasets.catalog import load_dataset
from harness_datasets.queries import draw_queries, find_queries
from harness_datasets.readers.query_lists import read_query_list
from harness_datasets.support.errors import InputError


def read_queries(path, dataset):
    return find_queries(read_query_list(path), dataset)


@pytest.fixture
def dataset(write):
    return load_dataset(str(write("t.conll", TAGGED)))


def test_drawn_queries_differ_are_unambiguous_and_extend_a_smaller_draw():
    wordnet = load_dataset("wordnet")
    queries = draw_queries(wordnet, 7)
    assert len(set(queries)) == 7 * 9
    assert draw_queries(wordnet, 1) == queries[::7]
    for category, entities in queries:
        assert len(set(entities)) == 3
        assert {name for name, members in wordnet.gold.members.items() if members & set(entities)} == {category}


def test_query_count_is_limited_by_category_size(dataset):
    assert len(set(draw_queries(dataset, 20))) == 40
    with pytest.raises(InputError, match="make 20 different queries of 3"):
        draw_queries(dataset, 21)
    with pytest.raises(InputError, match="leave something to find"):
        draw_queries(dataset, 1, size=6)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", "category,seed1,seed2\nCITY,Lima,Oslo\ncity,rome,\nFRUIT,figs,yams\n"),
        (
            "q.csv",
            "\ufeffMy queries\r\n\r\nQuery;Class;Seed 1;Seed 2;Notes\r\n"
            "1;CITY;Lima;Oslo;x\r\n2;CITY;Rome\r\n1;FRUIT;figs;yams\r\n",
        ),
        (
            "q.tsv",
            "query\tcategory\tentity\n1\tCITY\tLima\n2\tCITY\tRome\n1\tCITY\tOslo\n1\tFRUIT\tfigs\n1\tFRUIT\tyams\n",
        ),
        ("q.yaml", "CITY:\n- [Lima, Oslo]\n- [Rome]\nFRUIT: [figs, yams]\n"),
        (
            "q.jsonl",
            '{"category": "CITY", "seeds": ["Lima", "Oslo"]}\n{"category": "CITY", "seeds": ["Rome"]}\n'
            '{"class": "FRUIT", "entities": ["figs", "yams"]}\n',
        ),
    ],
)
def test_all_file_formats_yield_same_queries(dataset, write, name, content):
    assert read_queries(write(name, content), dataset) == (("CITY", (2, 3)), ("CITY", (5,)), ("FRUIT", (6, 11)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", "CITY,Lima,Oslo\n", "no column is called category"),
        ("q.csv", "category,entity\nCITY,Lima\nCITY,Oslo\n", "line 1: nothing says which entities make a query"),
        ("q.csv", "category,seed1,seed2,negative\nCITY,Lima,Oslo,figs\n", "the column 'negative' is unknown"),
        ("q.csv", "category,seed1,seed2\nCITY,Lima,Oslo,Rome\n", "line 2: a cell has no heading"),
        ("q.csv", "category,seed1,seed2\nCITY,Lima,Olso\n", "line 2: 'Olso' is not an entity here. Nearest: 'Oslo'"),
        ("q.csv", "category,seed1,seed2\nCTY,Lima,Oslo\n", "line 2: Unknown category 'CTY'"),
        ("q.csv", "category,seed1,seed2\nCITY,Lima,Oslo\nCITY,Oslo,Lima\n", "line 3: the query is listed twice"),
        ("q.json", '{"CITY": "Lima"}', "query 1: expected a category and a list of names"),
        ("q.json", '{"CITY": ["Bern", "Cairo", "Lima", "Oslo", "Paris", "Rome"]}', "leaves no member of CITY"),
    ],
)
def test_query_file_error_names_location(dataset, write, name, content, message):
    with pytest.raises(InputError, match=message):
        read_queries(write(name, content), dataset)


def test_column_of_remarks_is_reported_as_not_read(cli, write):
    queries = write("q.csv", "category,seed1,seed2,Remarks,why\nCITY,Lima,Oslo,checked,both are on the map\n")
    status, output, errors = cli("queries", write("t.conll", TAGGED), queries)
    assert (status, output.split()) == (0, ["category,query,seed1,seed2", "CITY,1,Lima,Oslo"])
    assert errors == "Read q.csv as queries; not read: 'Remarks', 'why'.\n"
