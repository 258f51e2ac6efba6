"""The plugins that ship inside the host. They import only public names, as any other plugin does."""
