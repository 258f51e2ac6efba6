debian bubblewrap ripgrep
