# GitPython 3.3 requires Git 2.42, and Debian 12 has Git 2.39.
from_python mcp-server-git 'mcp-server-git>=2026.10,<2028' --with 'gitpython<3.3'
from_npm mcp-server-everything mcp-server-everything '@modelcontextprotocol/server-everything@^2026.8'
