# The one definition of the pipeline: `marksheet run` gives each stage to Prefect as a task,
# and `dvc repro` runs them by itself. The command never varies, since a value put into it
# would be run by the shell; DVC tells it the stage's name.
stages:
  fetch:
    desc: Get each dataset from the DVC cache or remote, the mirror, the hub or its authors
    cmd: sh flows/stage.sh
    always_changed: true
    outs:
      - data: {persist: true}
      # Persists, or a second `dvc repro` would delete it under a run before being refused.
      - .marksheet/stages/fetch.json: {cache: false, persist: true}

  validate:
    desc: Run the Great Expectations suites in checks/
    cmd: sh flows/stage.sh
    deps:
      - .marksheet/stages/fetch.json
      - checks
    outs:
      - .marksheet/stages/validate.json: {cache: false}

  plan:
    desc: Pin each model, and find the results that the store lacks
    cmd: sh flows/stage.sh
    always_changed: true
    deps:
      - .marksheet/stages/validate.json
    outs:
      - .marksheet/stages/plan.json: {cache: false}
      - .marksheet/stages/orders: {cache: false, persist: true}

  evaluate:
    foreach: ${models}
    do:
      desc: Score one model
      cmd: sh flows/stage.sh
      deps:
        - .marksheet/stages/orders/${key}.txt
      outs:
        - .marksheet/stages/evaluate/${key}.json: {cache: false}

  publish:
    desc: Add the run, its scores and its verdicts to the store
    cmd: sh flows/stage.sh
    always_changed: true
    deps:
      - .marksheet/stages/plan.json
      - .marksheet/stages/evaluate
    metrics:
      - metrics.json: {cache: false}
