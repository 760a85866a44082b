#include "stages/preview/projection.h"

#include <math.h>

#include "models/geometry.h"

/* A linear fit to colours from -1 to 1, rounded from stable-diffusion.cpp's (MIT licence). */
static const float offsets[3] = {0.0778f, -0.0158f, -0.0656f};
static const float factors[DF_VIDEO_CHANNELS][3] = {
    {0.1982f, 0.1158f, 0.0793f},    {-0.1605f, -0.1060f, -0.1600f}, {0.4739f, 0.3760f, 0.2027f},
    {-0.0986f, -0.2744f, -0.5168f}, {-0.1893f, -0.1051f, -0.2857f}, {-0.1564f, -0.1800f, -0.2543f},
    {-0.0718f, -0.1090f, -0.0665f}, {-0.0501f, -0.0584f, -0.0552f}, {-0.0520f, -0.0435f, -0.0151f},
    {0.2475f, 0.1331f, 0.1768f},    {0.0738f, 0.1024f, 0.1171f},    {0.0291f, 0.0659f, 0.1064f},
    {-0.0067f, -0.0386f, 0.0175f},  {-0.0712f, -0.0308f, -0.0200f}, {-0.0861f, -0.0725f, -0.0144f},
    {0.0879f, 0.0868f, 0.0299f},    {0.0088f, 0.0272f, 0.0009f},    {-0.0348f, -0.0271f, -0.0011f},
    {-0.0068f, -0.0184f, -0.0168f}, {0.0429f, 0.0160f, 0.0404f},    {-0.0049f, -0.0023f, 0.0035f},
    {0.0150f, 0.0029f, 0.0042f},    {0.0050f, 0.0507f, 0.0521f},    {-0.0215f, -0.0152f, 0.0044f}};

void df_project_latents(const float *latents, int64_t stride, int64_t cells, uint8_t *rgb)
{
    for (int64_t i = 0; i < cells; i++)
        for (int colour = 0; colour < 3; colour++) {
            float sum = offsets[colour];
            for (int c = 0; c < DF_VIDEO_CHANNELS; c++)
                sum += latents[c * stride + i] * factors[c][colour];
            *rgb++ = (uint8_t)(255 * fminf(fmaxf(0.5f * sum + 0.5f, 0), 1) + 0.5f);
        }
}
