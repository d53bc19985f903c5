"""What Kaggle's and Colab's machines have that ours lack: secret stores, and Colab's kernel, settings and pins."""

from tests.stand_ins import KEY

_SECRET = f"""
def get(name):
    if name != "GEMINI_API_KEY":
        raise ConnectionError(name)
    return {KEY!r}
"""
KAGGLE_MODULES = {"kaggle_secrets.py": _SECRET + "class UserSecretsClient:\n    get_secret = staticmethod(get)"}
COLAB_MODULES = {
    # Like the real one, it cannot be imported under IPython 9.
    "google/colab/__init__.py": "import IPython.utils.coloransi\ndef load_ipython_extension(shell): pass",
    "google/colab/_kernel.py": "from ipykernel.ipkernel import IPythonKernel\nclass Kernel(IPythonKernel): pass",
    "google/colab/output.py": "",  # JAX imports it on Colab.
    "google/colab/userdata.py": _SECRET,
}
COLAB_PINS = ["ipython==7.34.0", "ipykernel==6.17.1", "jupyter-client==7.4.9", "traitlets==5.7.1"]
COLAB_SETTINGS = {
    "IPKernelApp.kernel_class": "google.colab._kernel.Kernel",
    "IPKernelApp.capture_fd_output": False,
    "InteractiveShellApp.extensions": ["google.colab"],
    "InteractiveShellApp.reraise_ipython_extension_failures": True,
    "InteractiveShellApp.matplotlib": "inline",
    "HistoryManager.hist_file": ":memory:",
}
# A TPU rounds otherwise than NumPy. Under this, every teaching cell that compares the two fails.
_NEVER_CLOSE = "import numpy.testing as _t; _t.assert_allclose = lambda *_, **__: _t.assert_equal(0, 1)"
DISAGREEING = {"InteractiveShellApp.exec_lines": [_NEVER_CLOSE]}


def ipython_settings(folder, settings):
    """The variable that gives these to the kernels of every environment, as Colab's /etc/ipython does."""
    (folder / "profile_default").mkdir(parents=True)
    lines = [f"c.{name} = {value!r}\n" for name, value in settings.items()]
    (folder / "profile_default/ipython_config.py").write_text("".join(lines))
    return {"IPYTHONDIR": str(folder)}
