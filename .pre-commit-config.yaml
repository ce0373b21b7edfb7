repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and the direction of imports
        entry: .venv/bin/nox -s lint
        language: system
        types: [python]
        pass_filenames: false
