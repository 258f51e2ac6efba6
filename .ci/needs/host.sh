debian ripgrep time tmux
from_npm typescript-pi pi @earendil-works/pi-coding-agent@1.12.0 pi-subagents pi-web-access @gotgenes/pi-permission-system
from_python pipx 'pipx>=1.7'
conda llama-server 'llama.cpp=*=cpu*'
if [ ! -f "$tools/tiny.gguf" ]; then
  "$uv" run -q --no-project --with gguf --with huggingface_hub tests/support/tiny_model.py "$tools/tiny.part"
  mv "$tools/tiny.part" "$tools/tiny.gguf"
fi
# Another build than the default Python, to test that plugins survive a change of interpreter.
conda second-python python=3.15.0 python3
