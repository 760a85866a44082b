"""A custom node for test_server.py: fits ComfyUI's fixed sizes to tiny-h3, and saves latents."""

import functools

import comfy.ldm.minimax.audio_vae as audio_vae
import comfy.ldm.minimax.vae as vae
import comfy.text_encoders.qwen3vl as qwen
from safetensors.torch import save_file


def resize(module, name, **sizes):
    setattr(module, name, functools.partial(getattr(module, name), **sizes))


ENCODER = "qwen3vl_32b"
qwen.QWEN3VL_CONFIGS[ENCODER] = functools.partial(
    qwen.QWEN3VL_CONFIGS[ENCODER],
    hidden_size=24,
    intermediate_size=40,
    num_attention_heads=4,
    num_key_value_heads=2,
)
qwen.QWEN3VL_VISION[ENCODER].update(
    hidden_size=144, intermediate_size=80, depth=5, num_heads=2, deepstack_visual_indexes=[1, 2, 3]
)
resize(vae, "MiniMaxH3VideoVAE", ch=32, ch_mult=(1, 1, 1, 1, 1, 2), num_res_blocks=1)
resize(vae, "ViT3DDecoder", num_layers=2, heads=2)
resize(audio_vae, "MiniMaxH3AudioVAE", encoder_dim=2, latent_dim=512, decoder_dim=128)


class SaveStreams:
    RETURN_TYPES, OUTPUT_NODE, FUNCTION = (), True, "save"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"samples": ("LATENT",), "path": ("STRING",)}}

    def save(self, samples, path):
        video, audio = samples["samples"].unbind()
        save_file({"video": video.clone(), "audio": audio.clone()}, path)
        return ()


NODE_CLASS_MAPPINGS = {"SaveStreams": SaveStreams}
