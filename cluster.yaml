# Autoscaling GPU workers on AWS, for Ray's cluster launcher. docs/cluster.md has the steps.
cluster_name: ese-harness
max_workers: 8
idle_timeout_minutes: 5
# Every connection to Ray needs the token, which the launcher creates and copies to each node.
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  # Ray and Python must have the same versions on every node.
  image: rayproject/ray:2.61.0-py314-gpu
  container_name: ese-harness
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    # The head runs the driver and keeps the results. No trial runs on it.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      # Ray's default image has a CUDA 11 driver. PyPI's torch is built for CUDA 13, which needs driver 580 or later.
      # Put the ID of AWS's Deep Learning Base image here. The head has no permission to resolve an SSM parameter.
      ImageId: &image ami-replace-me
      # Put your own group's ID here. Any group that Ray creates opens SSH to everyone, whatever rules it is given.
      SecurityGroupIds: &security_groups [sg-replace-me]
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}]
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      SecurityGroupIds: *security_groups
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}]

# Launch from the root of the repository. The launcher reads every mounted file, so .venv and results are not mounted.
file_mounts:
  ~/ese-harness/harness: harness
  ~/ese-harness/methods: methods
  ~/ese-harness/datasets: datasets
  ~/ese-harness/protocols: protocols
  ~/ese-harness/pyproject.toml: pyproject.toml
  ~/ese-harness/constraints.txt: constraints.txt
  ~/ese-harness/README.md: README.md
  ~/ese-harness/LICENSE: LICENSE
rsync_exclude: [__pycache__]

setup_commands:
  - pip install --constraint ~/ese-harness/constraints.txt --editable "$HOME/ese-harness[lm]"

head_start_ray_commands:
  - ray stop
  - >-
    RAY_USAGE_STATS_REPORT_URL=off ray start --head --port=6379 --disable-usage-stats --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
