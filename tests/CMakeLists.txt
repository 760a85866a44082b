# Each <folder>/test_<name>.c is one cmocka program and one CTest test, <folder>_<name>.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# The x86 tables once more, through SIMDe and support/tiles.c, so that every table is executed on
# every CPU.
set(emulated_objects)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(emulated_kernels OBJECT ${x86_sources})
  target_link_libraries(emulated_kernels PRIVATE ditfuse_base)
  target_compile_definitions(emulated_kernels PRIVATE DF_EMULATE_X86)
  target_compile_options(emulated_kernels PRIVATE -O1 -Wno-psabi -fno-sanitize=all)
  set_target_properties(emulated_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  set(emulated_objects $<TARGET_OBJECTS:emulated_kernels>)
endif()

set(program $<TARGET_FILE:ditfuse>)
if(CMAKE_CROSSCOMPILING)
  set(program ${PROJECT_BINARY_DIR}/emulated-ditfuse)
  file(GENERATE OUTPUT ${program}
    CONTENT "#!/bin/sh\nexec ${CMAKE_CROSSCOMPILING_EMULATOR} '$<TARGET_FILE:ditfuse>' \"$@\"\n"
    FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
endif()

ditfuse_plugin(rigged_plugin plugins/rigged.c)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources} ${emulated_objects})
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64) # GCC 12's vectoriser crashes on this file
  set_source_files_properties(support/fast_attention.c PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)
endif()
add_dependencies(test_support qk_rope rigged_plugin)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC ditfuse_static PkgConfig::CMOCKA)
target_compile_definitions(test_support PUBLIC
  DITFUSE_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  DITFUSE_EXAMPLE_PLUGIN="$<TARGET_FILE:qk_rope>"
  DITFUSE_RIGGED_PLUGIN="$<TARGET_FILE:rigged_plugin>"
  DITFUSE_PROGRAM="${program}"
  DITFUSE_MPIRUN="$<$<BOOL:${MPI_FOUND}>:${MPIEXEC_EXECUTABLE}>"
  DITFUSE_SHARED_LIBRARY="$<TARGET_FILE:ditfuse_shared>")

set(DITFUSE_TEST_CACHE ${PROJECT_BINARY_DIR}/test-cache CACHE PATH "The tests' kernel cache")
# Without its per-thread cache, the allocator's count of bytes in use shows leaks exactly.
set(test_environment DITFUSE_CACHE_DIR=${DITFUSE_TEST_CACHE}
  GLIBC_TUNABLES=glibc.malloc.tcache_count=0)
# The tests expect the CPU unless they ask for the simulator.
list(APPEND test_environment CUDA_VISIBLE_DEVICES=-1)
if(CMAKE_CROSSCOMPILING)
  list(APPEND test_environment CC=${CMAKE_C_COMPILER})
endif()

# These are no part of `make test`, but of the CTest configuration that the Makefile's target names.
set(configuration_of_gpusim_layout_cases cases) # the fixtures lack its tables
set(configuration_of_backend_vsa_cases cases)
set(configuration_of_stages_shortcut_cases cases)
set(configuration_of_stages_preview_cases cases)
set(configuration_of_models_guides_cases cases)
set(configuration_of_pipeline_comfyui_cases cases)
set(configuration_of_gpusim_libraries_real whole_matrix) # the real cuDNN takes a minute to plan
set(configuration_of_pipeline_references references)
set(configuration_of_pipeline_wild_cases cases)
set(configuration_of_pipeline_default_set_cases cases) # its plan times linears of the real widths
set(configuration_of_pipeline_resident long)
set(configuration_of_pipeline_ranks_failures long)
set(configuration_of_pipeline_ranks_cases long cases)

set(test_names)
file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
foreach(source ${test_sources})
  string(REGEX REPLACE "^(.*)/test_(.*)\\.c$" "\\1_\\2" name ${source})
  add_executable(test_${name} ${source})
  target_link_libraries(test_${name} PRIVATE test_support)
  add_dependencies(test_${name} ditfuse ditfuse_shared)
  add_test(NAME ${name} COMMAND test_${name} CONFIGURATIONS ${configuration_of_${name}})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77
    ENVIRONMENT "${test_environment}")
  if(NOT configuration_of_${name})
    list(APPEND test_names ${name})
  endif()
endforeach()

target_link_libraries(test_server_requests PRIVATE ditfuse_server)
target_sources(test_cli_foreign_options PRIVATE ${PROJECT_SOURCE_DIR}/src/cli/foreign_table.c)

# The longest start first, so that no core waits for them at the end.
set_tests_properties(pipeline_ranks_cases pipeline_ranks_failures pipeline_denoise_cases
  pipeline_determinism pipeline_generate pipeline_no_lost_work codegen_maths PROPERTIES COST 50)

# Labels some tests, and makes <label>_tests a target that builds only their programs.
function(test_set label)
  set_property(TEST ${ARGN} APPEND PROPERTY LABELS ${label})
  list(TRANSFORM ARGN PREPEND test_)
  add_custom_target(${label}_tests DEPENDS ${ARGN})
endfunction()

# What is worth running on another architecture or compiler, and quick enough under an emulator.
test_set(core base_floats base_pool base_random backend_kernels backend_gemm backend_heavy backend_composites
  backend_backward backend_fast_kernels backend_convolution function_values runtime_chunking
  formats_gguf lab_op_cases models_step_heads models_tokenizer_cases stages_text_cases)
test_set(media media_input_cases media_saved_cases media_clip_writer media_output_formats
  pipeline_generate)
# Not the simulator's own tests, nor the sweeps and long jobs whose time goes to arithmetic.
list(FILTER test_names EXCLUDE REGEX ^gpusim_)
list(REMOVE_ITEM test_names backend_backward backend_fast_attention codegen_cuda codegen_maths
  codegen_on_host codegen_property codegen_vectorised function_gradients function_values graph_chain
  stages_attention_policy stages_audio_codec tasks_convert pipeline_determinism
  pipeline_generate pipeline_no_lost_work pipeline_outputs stages_video_codec options_identity
  tasks_batch models_adapter_kinds pipeline_plan pipeline_recipes pipeline_reference_size)
test_set(sanitized ${test_names})

add_subdirectory(gpusim)

add_library(fuzz_targets OBJECT fuzz/targets.c fuzz/seeds.c)
target_include_directories(fuzz_targets PUBLIC .)
target_link_libraries(fuzz_targets PUBLIC ditfuse_server)
target_compile_definitions(fuzz_targets PRIVATE DITFUSE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_fuzz_corpus PRIVATE fuzz_targets)
add_library(fuzz_entry OBJECT fuzz/libfuzzer.c)
target_link_libraries(fuzz_entry PRIVATE fuzz_targets)
if(DITFUSE_FUZZ)
  foreach(name safetensors gguf request trace state tokenizer report videos)
    add_executable(fuzz_${name})
    target_link_libraries(fuzz_${name} PRIVATE fuzz_entry fuzz_targets)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer
      LINKER:--wrap=df_mapping_open,--wrap=df_mapping_close,--wrap=df_mapping_release)
  endforeach()
endif()

set(object_list ${CMAKE_CURRENT_BINARY_DIR}/library-objects.txt)
file(GENERATE OUTPUT ${object_list} CONTENT "\"$<JOIN:$<TARGET_OBJECTS:core>,\"\n\">\"\n")
target_compile_definitions(test_layers_symbols PRIVATE
  DITFUSE_NM="${CMAKE_NM}" DITFUSE_OBJECT_LIST="${object_list}")

# Whole jobs on the emulated tables.
target_link_options(test_pipeline_tables_cases PRIVATE LINKER:--wrap=df_cpu_choose_kernels)

add_dependencies(test_pipeline_resident example_pipeline)
target_compile_definitions(test_pipeline_resident PRIVATE DITFUSE_EXAMPLE="$<TARGET_FILE:example_pipeline>")
add_dependencies(test_function_api example_fuse)
target_compile_definitions(test_function_api PRIVATE DITFUSE_EXAMPLE="$<TARGET_FILE:example_fuse>")

# The release's examples, unchanged. release_NAME has today's headers, and release_NAME_binary the
# release's, like a program that is not built again when the library is upgraded.
set(release ${CMAKE_CURRENT_SOURCE_DIR}/fixtures/release)
foreach(name generate fuse)
  add_executable(release_${name} ${release}/examples/${name}.c)
  target_link_libraries(release_${name} PRIVATE ditfuse_shared)
  add_executable(release_${name}_binary ${release}/examples/${name}.c)
  target_include_directories(release_${name}_binary PRIVATE ${release}/include)
  target_link_libraries(release_${name}_binary PRIVATE $<LINK_ONLY:ditfuse_shared>)
  list(APPEND release_examples release_${name} release_${name}_binary)
endforeach()
add_library(release_qk_rope MODULE ${release}/examples/plugins/qk_rope.c)
target_include_directories(release_qk_rope PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(release_qk_rope PRIVATE m)
foreach(target ${release_examples} release_qk_rope)
  # What newer compilers refuse, and older ones only warn of.
  target_compile_options(${target} PRIVATE -Werror=implicit-function-declaration
    -Werror=incompatible-pointer-types -Werror=int-conversion)
  string(TOUPPER ${target} macro)
  target_compile_definitions(test_tasks_release PRIVATE ${macro}="$<TARGET_FILE:${target}>")
  add_dependencies(test_tasks_release ${target})
endforeach()

# One program, so that it can be copied to a GPU host. `make test` runs a sample on the simulator.
file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.c)
add_executable(ditfuse-cuda-tests ${cuda_sources})
target_link_libraries(ditfuse-cuda-tests PRIVATE test_support)
add_dependencies(ditfuse-cuda-tests ditfuse)
add_test(NAME cuda_sample COMMAND ${PROJECT_SOURCE_DIR}/scripts/gpusim --build ${PROJECT_BINARY_DIR}
  $<TARGET_FILE:ditfuse-cuda-tests> --small)
set_tests_properties(cuda_sample PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77 COST 100
  ENVIRONMENT "${test_environment}")
set_property(TEST cuda_sample PROPERTY LABELS sanitized)
add_dependencies(sanitized_tests ditfuse-cuda-tests gpusim)

add_executable(write_cubins loops/write_cubins.c)
target_link_libraries(write_cubins PRIVATE ditfuse_static)
add_dependencies(write_cubins gpusim)

# Runs the CUDA tests named <group>_* on simulated cards. `make test-gpusim` takes those of the
# architectures after CI, and those after SMALL with --small. With WHOLE=1 it takes all, in full.
# Here a missing NVRTC is a failure.
function(simulated group)
  cmake_parse_arguments(ARG "" "" "CI;SMALL;WHOLE" ${ARGN})
  set(gpusim ${PROJECT_SOURCE_DIR}/scripts/gpusim --build ${PROJECT_BINARY_DIR})
  foreach(architecture ${ARG_CI} ${ARG_SMALL} ${ARG_WHOLE})
    set(name matrix_${group}_sm_${architecture})
    set(command ${gpusim} --arch sm_${architecture} $<TARGET_FILE:ditfuse-cuda-tests> ${group}_*)
    set(configurations whole_matrix)
    if(architecture IN_LIST ARG_CI)
      list(APPEND configurations matrix)
    endif()
    add_test(NAME ${name} COMMAND ${command} CONFIGURATIONS ${configurations})
    if(architecture IN_LIST ARG_SMALL)
      add_test(NAME ${name}_small COMMAND ${command} --small CONFIGURATIONS matrix)
      list(APPEND name ${name}_small)
    endif()
    set_tests_properties(${name} PROPERTIES TIMEOUT 1200 ENVIRONMENT "${test_environment}")
  endforeach()
endfunction()
# The longest first.
simulated(full_size WHOLE 89 90)
simulated(clips WHOLE 89 90)
simulated(kernels CI 89 SMALL 80 90 100 120 WHOLE 86 121)
simulated(jobs WHOLE 89)
simulated(standard_clip WHOLE 89)
simulated(spot CI 89)
simulated(resident CI 89)
simulated(host CI 89)
simulated(scale WHOLE 90 120)
simulated(attention CI 89 90 WHOLE 80 86)
simulated(long CI 90 WHOLE 89)
simulated(cases CI 89 WHOLE 86 90 120)
simulated(formats CI 89 WHOLE 86 90 120)
simulated(variants WHOLE 89 90 120)
simulated(adapters CI 89 WHOLE 90 120)
simulated(shortcuts CI 89 WHOLE 90 120)
simulated(failures CI 89)
simulated(lab CI 89)
simulated(ranks WHOLE 89)
simulated(regions WHOLE 86 120)
simulated(convolution CI 89 WHOLE 80 90 120)
simulated(unfolding CI 89)
simulated(cudnn CI 89)
simulated(linears CI 90 WHOLE 100)
simulated(rates CI 90 WHOLE 89 120)
simulated(fast CI 89 WHOLE 90 120)
simulated(forecast CI 90 WHOLE 89)
simulated(audio CI 89)
simulated(text CI 89)
simulated(scaled CI 89 90)
simulated(video CI 89 WHOLE 90)
simulated(decoding CI 89 90)
simulated(previews CI 89 WHOLE 90)
