/* The CUDA tests: one program, for a real GPU and for the simulator. */
#ifndef DF_TESTS_CUDA_SUITE_H
#define DF_TESTS_CUDA_SUITE_H

#include "backend/cuda/ops.h"
#include "gpusim/control.h"
#include "support/program.h"

typedef struct test_list {
    const struct CMUnitTest *tests;
    size_t count;
} test_list;

extern const test_list kernel_tests, region_tests, case_tests, failure_tests, full_size_tests;
extern const test_list attention_tests, attention_case_tests, attention_size_tests, format_tests;
extern const test_list adapter_tests, preview_tests;
extern const test_list audio_tests, text_tests, video_tests, clip_tests, lab_tests, rank_tests;
extern const test_list standard_clip_tests, spot_check_tests, host_tests, scale_tests,
    resident_tests;
extern const test_list cudnn_tests, convolution_tests, rate_tests, vsa_tests, shortcut_tests;
extern const test_list streaming_tests, int8_gemm_tests, hopper_linear_tests;

/* Between with_gpu's setup and teardown: the device, and the paths that passed their self-tests. */
extern df_device *gpu;
extern unsigned gpu_paths;
/* The teardown fails if any kernel that the test has built spills registers. */
int gpu_open(void **state);
int gpu_close(void **state);
void gpu_wait(void); /* for all that has been launched */
#define with_gpu(test) cmocka_unit_test_setup_teardown(test, gpu_open, gpu_close)

/* The first puts the environment back after the test. The second also gives it a cache of its own,
 * with the kernels built so far and no verdict of a self-test. */
int staging_open(void **state);
int own_verdicts_open(void **state);
int staging_close(void **state);
#define with_staging(test) cmocka_unit_test_setup_teardown(test, staging_open, staging_close)
#define with_own_verdicts(test)                                                                    \
    cmocka_unit_test_setup_teardown(test, own_verdicts_open, staging_close)

/* For a test that stages another simulated card in this process, to read its statistics. */
int restore_the_card(void **state);
#define counting(test)                                                                             \
    only_if(on_simulator, cmocka_unit_test_setup_teardown(test, staging_open, restore_the_card))

/* A GPU host may lack libvips and ffmpeg. Between these, stand-ins for ffprobe and ffmpeg pass the
 * fixtures' text_*.png off as bitmaps, which need no libvips, and read nothing else. */
int pictures_open(void **state);
int pictures_close(void **state);
#define with_pictures(test) cmocka_unit_test_setup_teardown(test, pictures_open, pictures_close)

/* Switches on those of the passed paths that the list names. */
void use_paths(const char *list);
/* --small: fewer and smaller problems, for compute-sanitizer and for the sample in `make test`. */
extern bool small;
/* For a list's only_if(on_simulator, test). */
bool on_simulator(void);
/* A function of gpusim/control.h, which this program does not link. */
void *simulator_symbol(const char *name);
#define SIMULATOR(name)                                                                            \
    (__extension__(__typeof__(gpusim_##name) *) simulator_symbol("gpusim_" #name))

#endif
