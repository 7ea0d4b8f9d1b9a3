# For `--sdm conda`. Jobs take manygwas itself from the installation that started the run.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - numpy>=2.0
      - pandas>=2.2
      - pgenlib>=0.94
      - pyarrow>=17
      - pydantic>=2.7
      - pyyaml>=6
      - torch==2.13.0
