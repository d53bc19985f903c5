# conda env create -f environment.yml, from the checkout. The project installs the pins in requirements.txt.
name: show-your-work
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      - -e .[dev]
