# For running from a Prefect work pool instead of `talisman serve`. In this folder:
#   prefect deploy --all
# The worker needs Talisman installed, and this folder at the same path.
build:
  # The names get a suffix if another fleet on the server has the plain ones.
  - talisman.flows.deployments.claim_names:
      id: names
deployments:
  - name: "nightly{{ names.suffix }}"
    tags: ["{{ names.tag }}"]
    entrypoint: talisman.flows.rounds.nightly_flow
    parameters:
      workspace: .
    schedules:
      - cron: 0 2 * * *
        timezone: UTC
    work_pool:
      name: talisman
  - name: "round{{ names.suffix }}"
    tags: ["{{ names.tag }}"]
    entrypoint: talisman.flows.rounds.round_flow
    parameters:
      workspace: .
    work_pool:
      name: talisman
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .
