# Stand-ins for NVIDIA's libraries. Each has its own copy of the shared code, and so its own objects.
gpusim_library(gpusim_cublaslt cublasLt 13 cublaslt.c matmul.c objects.c real.c)
gpusim_library(gpusim_cudnn cudnn 9 cudnn.c attention.c real_cudnn.c objects.c real.c)
gpusim_library(gpusim_nccl nccl 2 nccl.c)
target_link_libraries(gpusim_nccl PUBLIC gpusim_driver)
target_link_libraries(test_gpusim_libraries_nccl PRIVATE gpusim_nccl)

# This is loaded beside the real libraries, where no sanitizer's run time can follow.
gpusim_library(gpusim_bare_driver cuda 1 bare_driver.c)
set_target_properties(gpusim_bare_driver PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} COMPILE_OPTIONS "" LINK_OPTIONS "")

foreach(name cublaslt cudnn)
  target_link_libraries(gpusim_${name} PUBLIC gpusim_driver PRIVATE ${CMAKE_DL_LIBS})
  target_compile_definitions(gpusim_${name} PRIVATE
    GPUSIM_BARE_DRIVER="$<TARGET_FILE:gpusim_bare_driver>")
  target_link_libraries(test_gpusim_libraries_${name} PRIVATE gpusim_${name})
endforeach()
target_compile_definitions(test_gpusim_libraries_real PRIVATE
  GPUSIM_FOLDER="${PROJECT_BINARY_DIR}/gpusim")

# Python cannot load a driver that was built with the sanitizers.
find_package(Python3 3.10 COMPONENTS Interpreter)
if(Python3_FOUND AND NOT DITFUSE_SANITIZE)
  add_test(NAME gpu_check COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/bench/test_gpu_check.py)
  # unittest exits with 0 after a skip, and this run lacks nothing that could excuse one.
  set_tests_properties(gpu_check PROPERTIES TIMEOUT 900 FAIL_REGULAR_EXPRESSION "OK \\(skipped="
    ENVIRONMENT GPUSIM_FOLDER=${PROJECT_BINARY_DIR}/gpusim)
  add_test(NAME matrix_gpu_check CONFIGURATIONS matrix whole_matrix
    COMMAND ${PROJECT_SOURCE_DIR}/scripts/gpusim --build ${PROJECT_BINARY_DIR} ${Python3_EXECUTABLE}
    ${PROJECT_SOURCE_DIR}/bench/test_rehearsal.py ${program} $<TARGET_FILE:ditfuse-cuda-tests>)
  set_tests_properties(matrix_gpu_check PROPERTIES TIMEOUT 1200 ENVIRONMENT "${test_environment}")
  add_test(NAME real_set COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/bench/test_real_set.py)
  set_tests_properties(real_set PROPERTIES ENVIRONMENT "${test_environment};DITFUSE=${program}")
endif()
