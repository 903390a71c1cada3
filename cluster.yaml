# Lacuna Sweep on AWS: a small head, and GPU workers that come and go with the demand.
# docs/how-to/run-on-a-cluster.md has the commands. Change the lines marked CHANGE first.
cluster_name: lacuna
max_workers: 8
upscaling_speed: 1.0
# A worker without a trial is shut down after this long. The head runs until `ray down`.
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # a stopped node's disk would still be billed

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it runs the driver, and no trial
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image ami-CHANGE # your region's Deep Learning Base GPU AMI (Ubuntu 24.04)
      # The shared storage is S3. The policies of the two profiles are in examples/aws/.
      IamInstanceProfile: {Name: lacuna-head}
      # Without a group of your own, Ray makes one that opens SSH to everybody.
      SecurityGroupIds: &group [sg-CHANGE] # docs/reference/clusters.md makes one
      # At gp3's default of 125 MiB/s, reading a 7B model takes two minutes.
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 500, VolumeType: gp3, Throughput: 500}}
  # CARD_GB is the memory of one GPU. `auto` reads it while no worker is up.
  one_gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1, CARD_GB: 44}
    node_config:
      InstanceType: g6e.2xlarge
      ImageId: *image
      IamInstanceProfile: &worker {Name: lacuna-worker}
      SecurityGroupIds: *group
      BlockDeviceMappings: *disk
      # InstanceMarketOptions: {MarketType: spot} # a trial that loses its node runs again
  four_gpus:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 48, GPU: 4, CARD_GB: 44}
    node_config:
      InstanceType: g6e.12xlarge
      ImageId: *image
      IamInstanceProfile: *worker
      SecurityGroupIds: *group
      BlockDeviceMappings: *disk
      # InstanceMarketOptions: {MarketType: spot}
  # This costs about $30 an hour, and Ray ignores prices. Allow one for trials of eight ranks.
  eight_gpus:
    min_workers: 0
    max_workers: 0
    resources: {CPU: 192, GPU: 8, CARD_GB: 44}
    node_config:
      InstanceType: g6e.48xlarge
      ImageId: *image
      IamInstanceProfile: *worker
      SecurityGroupIds: *group
      BlockDeviceMappings: *disk
      # InstanceMarketOptions: {MarketType: spot}

# Ray hashes all that is mounted, so these are only what the package is installed from.
file_mounts:
  ~/lacuna-sweep/pyproject.toml: pyproject.toml
  ~/lacuna-sweep/constraints.txt: constraints.txt
  ~/lacuna-sweep/README.md: README.md
  ~/lacuna-sweep/LICENSE: LICENSE
  ~/lacuna-sweep/lacuna: lacuna
  ~/lacuna-sweep/methods: methods
  ~/lacuna-sweep/orchestrator: orchestrator
  ~/lacuna-sweep/scorers: scorers
  ~/lacuna-sweep/testbeds: testbeds
  # For gated models and data sets, this gives every node the token of `hf auth login`.
  # ~/.cache/huggingface/token: ~/.cache/huggingface/token
rsync_exclude: ["**/__pycache__"]

# All three are set, since Ray's defaults would install a nightly Ray and an unpinned boto3.
setup_commands:
  # On a fresh image the automatic updates hold apt's locks. Only `install` can wait for its own.
  - for try in $(seq 60); do sudo apt-get update -qq && break; sleep 10; done
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y -qq python3-venv
  - python3 -m venv ~/venv
  - ~/venv/bin/pip install --quiet --constraint ~/lacuna-sweep/constraints.txt ~/lacuna-sweep
  - grep -q venv/bin ~/.bashrc || echo 'export PATH="$HOME/venv/bin:$PATH"' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_worker_niceness=0 ray start --head --port=6379
    --object-manager-port=8076
    --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1
    --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_worker_niceness=0 ray start --address=$RAY_HEAD_IP:6379
    --object-manager-port=8076 --disable-usage-stats
