#include "cli/foreign_table.h"

#include <stddef.h>

#define LEAVE "leave it out; "

/* clang-format off */
const cli_foreign_option cli_foreign_options[] = {
    /* sd-cli */
    {"-M --mode", LEAVE "`ditfuse generate` makes clips and pictures, and `ditfuse convert` converts"},
    {"--video-frames", "use --frames"},
    {"--fps", LEAVE "H3 makes 24 frames a second"},
    {"-i --init-img", "use --first-frame; --guide FRAME:FILE puts a picture at any frame"},
    {"--end-img", "use --last-frame"},
    {"-r", "use --ref-image"},
    {"--ref-video-audio", "--ref-video takes a film with its own sound, and --ref-audio a sound alone"},
    {"--disable-auto-resize-ref-image --ref-image-args", "use --ref-size max, which never enlarges"},
    {"--increase-ref-index", LEAVE "references are always numbered in order"},
    {"--control-video --vace-strength", "to edit a film, use --video with --strength or --mask; to go on from one, --extend; to follow a sound, --audio"},
    {"--control-* --canny", LEAVE "ControlNet is not supported, though --guide pins pictures and clips"},
    {"-s", "use --seed"},
    {"--seed", "use --seed random", "-1"},
    {"-b --batch-count", "use --count"},
    {"-t", "use --threads"},
    {"--cfg-scale --img-cfg-scale --guidance --slg-scale --skip-layer*", LEAVE "H3 is distilled, and takes no guidance"},
    {"-n --negative-prompt --negative-prompt-file", LEAVE "H3 is distilled, and takes no negative prompt"},
    {"--sampling-method", "use --sampler"},
    {"--scheduler", "use --schedule, or --sigmas"},
    {"--flow-shift", "use --shift-video"},
    {"--eta --extra-sample-args", LEAVE "--sampler renoise is the one that adds noise"},
    {"--rng --sampler-rng", LEAVE "the noise is PyTorch's on a CPU, and --like comfyui draws it in ComfyUI's order"},
    {"--cache-mode --cache-option --scm-*", "use --step-cache 0.08"},
    {"--preview", "ours takes a file, as in --preview p.gif; --preview-vae chooses the method", "none proj tae vae"},
    {"--preview-path", "use --preview"},
    {"--preview-interval --preview-noisy", LEAVE "--preview shows the clean estimate after each step"},
    {"--taesd --tae", "use --preview-vae, which serves --preview"},
    {"--taesd-preview-only", LEAVE "--preview-vae serves only previews"},
    {"--output-begin-idx", LEAVE "clips and frames are numbered from 1"},
    {"--disable-image-metadata", LEAVE "a file holds the settings only with --embed-settings"},
    {"--image --metadata-*", "use `ditfuse inspect` on the file"},
    {"-m --model", "use --diffusion-model, or --models for a folder of all the parts"},
    {"--qwen2vl", "use --llm"},
    {"--llm_vision --qwen2vl_vision", "use --mmproj"},
    {"--lora-model-dir --lora-apply-mode", "use --lora FILE:STRENGTH for each adapter; it is looked up under --models"},
    {"--embd-dir", LEAVE "embedding:NAME is looked up in embeddings/ under --models"},
    {"--type --tensor-type-rules", "use --precision, or make a smaller file with `ditfuse convert`"},
    {"--backend --clip-on-cpu --vae-on-cpu", "use --device, which holds for every stage"},
    {"--list-devices", "use `ditfuse doctor`"},
    {"--split-mode --rpc-servers", LEAVE "under mpirun, the ranks share the clip"},
    {"--offload-to-cpu --params-backend --stream-layers --auto-fit --eager-load --mmap --ssd-streaming",
     LEAVE "weights are mapped, and streamed as --max-vram and --max-memory require"},
    {"--fa --diffusion-fa", LEAVE "flash attention is always on, and --fast approximates it"},
    {"--vae-til* --vae-relative-tile-size --temporal-tiling --extra-tiling-args", LEAVE "the VAE always works in H3's own tiles"},
    {"--diffusion-conv-direct --vae-conv-direct --color", LEAVE "there is no such choice"},
    {"--hires* --upscale-* --render-width --render-height", LEAVE "there is no upscaler, so give the size with --width and --height"},
    {"--clip* --t5xxl --high-noise-* --moe-boundary --uncond-diffusion-model --embeddings-connectors "
     "--vae-format --force-sdxl-vae-conv-scale --prediction --model-args --motion-module --timestep-shift "
     "--qwen-image-layers --ip-adapter* --photo-maker --pm-* --pulid-* --ad-* --extra-ad-args --circular*",
     LEAVE "it is for other models than H3"},
    {"--imat-* --convert-name", LEAVE "`ditfuse convert` needs no such thing"},

    /* h3.c */
    {"--model-dir", "use --models, or -d"},
    {"--reuse --core-reuse", "use --step-cache 0.08"},
    {"--layers --token-reduction", LEAVE "--fast and --step-cache 0.08 are our quicker ways"},
    {"--use-int8-row-fc2", "use --precision int8"},
    {"--use-slower-*", "use --precision or --fusion"},
    {"--use-reference-rope", LEAVE "RoPE is always the reference's"},
    {"--ref-image-size", "use --ref-size"},
    {"--ref-silent-video", "use --ref-video, with a copy of the film that has no sound"},
    {"--frames-dir", "use --output FOLDER/%04d.png"},
    {"--show --zoom", "use --preview p.gif"},
    {"--profile", "use --json FILE for each stage's time, or `ditfuse profile step`"},
    {"--info", "use --dry-run, or `ditfuse inspect` on the folder"},
    {NULL},
};
/* clang-format on */
