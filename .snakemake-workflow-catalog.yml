usage:
  mandatory-flags:
    desc: Install the package first, with `pip install .` in a clone. The workflow imports it.
  software-stack-deployment:
    conda: true
  report: false
