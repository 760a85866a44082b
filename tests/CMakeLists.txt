# Each <folder>/test_<name>.c is one cmocka program and one CTest test, <folder>_<name>.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# The x86 tables once more, through SIMDe, so that every table is executed on every CPU.
set(emulated_objects)
set(x86_tables avx2 avx512 avx512_vnni)
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(x86_tables)
endif()
foreach(table ${x86_tables})
  string(REPLACE _vnni "" file ${table})
  add_library(emulated_${table} OBJECT ${kernels}/${file}.c)
  target_link_libraries(emulated_${table} PRIVATE ditfuse_base)
  target_compile_definitions(emulated_${table} PRIVATE DF_EMULATE_X86 DF_TABLE=emulated_${table}
    $<$<STREQUAL:${table},avx512_vnni>:DF_WITH_VNNI>)
  target_compile_options(emulated_${table} PRIVATE -O1 -Wno-psabi -fno-sanitize=all)
  set_target_properties(emulated_${table} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  list(APPEND emulated_objects $<TARGET_OBJECTS:emulated_${table}>)
endforeach()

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

file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
foreach(source ${test_sources})
  string(REGEX REPLACE "^(.*)/test_(.*)\\.c$" "\\1_\\2" name ${source})
  add_executable(test_${name} ${source})
  target_link_libraries(test_${name} PRIVATE test_support)
  add_dependencies(test_${name} ditfuse ditfuse_shared)
  if(name STREQUAL gpusim_libraries_real) # the real cuDNN takes a minute to plan
    add_test(NAME matrix_libraries CONFIGURATIONS matrix COMMAND test_${name})
    set(name matrix_libraries)
  else()
    add_test(NAME ${name} COMMAND test_${name})
  endif()
  set_tests_properties(${name} PROPERTIES TIMEOUT 900
    ENVIRONMENT "${test_environment}")
endforeach()

# The longest start first, so that no core waits for them at the end.
set_tests_properties(pipeline_generate_cases pipeline_ranks_cases PROPERTIES COST 50)

# What is worth running on another architecture or compiler, and quick enough under an emulator.
set(core_tests base_floats base_pool base_random backend_kernels backend_heavy backend_composites
  backend_backward backend_fast_kernels backend_convolution function_values runtime_chunking
  formats_gguf lab_op_cases models_step_heads models_tokenizer_cases pipeline_text_cases)
set_tests_properties(${core_tests} PROPERTIES LABELS core)
list(TRANSFORM core_tests PREPEND test_)
add_custom_target(core_tests DEPENDS ${core_tests})

add_subdirectory(gpusim)

add_library(fuzz_targets OBJECT fuzz/targets.c fuzz/seeds.c)
target_include_directories(fuzz_targets PUBLIC .)
target_link_libraries(fuzz_targets PUBLIC ditfuse_static)
target_compile_definitions(fuzz_targets PRIVATE DITFUSE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_fuzz_corpus PRIVATE fuzz_targets)
add_library(fuzz_entry OBJECT fuzz/libfuzzer.c)
target_link_libraries(fuzz_entry PRIVATE fuzz_targets)
if(DITFUSE_FUZZ)
  foreach(name safetensors gguf request trace state tokenizer report)
    add_executable(fuzz_${name})
    target_link_libraries(fuzz_${name} PRIVATE fuzz_entry fuzz_targets)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer
      LINKER:--wrap=df_mapping_open,--wrap=df_mapping_close)
  endforeach()
endif()

add_dependencies(test_function_api example_fuse)
target_compile_definitions(test_function_api PRIVATE DITFUSE_EXAMPLE="$<TARGET_FILE:example_fuse>")

# One program, so that it can be copied to a GPU host. `make test` runs a sample on the simulator.
file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.c)
add_executable(ditfuse-cuda-tests ${cuda_sources})
target_link_libraries(ditfuse-cuda-tests PRIVATE test_support)
add_dependencies(ditfuse-cuda-tests ditfuse)
add_test(NAME cuda_sample COMMAND ${PROJECT_SOURCE_DIR}/scripts/gpusim --build ${PROJECT_BINARY_DIR}
  $<TARGET_FILE:ditfuse-cuda-tests> --small)
set_tests_properties(cuda_sample PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77 COST 100
  ENVIRONMENT "${test_environment}")

# `make test-gpusim`. Here a missing NVRTC is a failure.
function(simulated group)
  foreach(architecture ${ARGN})
    set(name matrix_${group}_sm_${architecture})
    add_test(NAME ${name} CONFIGURATIONS matrix
      COMMAND ${PROJECT_SOURCE_DIR}/scripts/gpusim --build ${PROJECT_BINARY_DIR}
        --arch sm_${architecture} $<TARGET_FILE:ditfuse-cuda-tests> ${group}_*)
    set_tests_properties(${name} PROPERTIES TIMEOUT 1200 ENVIRONMENT "${test_environment}")
  endforeach()
endfunction()
simulated(full_size 89)
simulated(standard_clip 89)
simulated(cases 86 89 90 120)
simulated(formats 86 89 90 120)
simulated(variants 89 120)
simulated(jobs 89)
simulated(kernels 80 86 89 90 100 120 121)
simulated(clips 89)
simulated(attention 86 89)
simulated(failures 89)
simulated(lab 89)
simulated(ranks 89)
simulated(regions 86 120)
simulated(spot 89)
simulated(host 89)
simulated(scale 120)
simulated(audio 89)
simulated(text 89)
simulated(video 89)
