from_python pylsp 'python-lsp-server[pyflakes]>=1.12,<2'
from_python ty 'ty>=1.5,<2'
