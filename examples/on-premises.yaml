# Lacuna Sweep on machines of your own, which you can reach by SSH and which have Python 3.11 or
# later. docs/how-to/run-on-a-cluster.md has the commands. Change the lines marked CHANGE, and run
# `ray up` in the clone. Keep run folders on a disk that all of them mount, or in S3.
cluster_name: lacuna
auth_mode: token

provider:
  type: local
  head_ip: 10.0.0.1 # CHANGE
  worker_ips: [10.0.0.2] # CHANGE

auth:
  ssh_user: lacuna # CHANGE
  # Ray copies this key to the head, so make one for the cluster alone.
  ssh_private_key: ~/.ssh/lacuna # CHANGE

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

setup_commands:
  - python3 -m venv ~/venv
  - ~/venv/bin/pip install --quiet --constraint ~/lacuna-sweep/constraints.txt ~/lacuna-sweep
  - grep -q venv/bin ~/.bashrc || echo 'export PATH="$HOME/venv/bin:$PATH"' >> ~/.bashrc

# `ray stop` ends every Ray process of this user on the machine.
head_start_ray_commands:
  - ray stop
  # Ray's newer autoscaler never starts the workers of a local provider.
  - >-
    RAY_enable_autoscaler_v2=0 RAY_worker_niceness=0 ray start --head --port=6379
    --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1
    --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - RAY_worker_niceness=0 ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
