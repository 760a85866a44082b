"""Between ComfyUI's data and ditfuse's. Nothing here imports ComfyUI."""
