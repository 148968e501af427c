# Defines upfuse_llvm, upfuse_yaml and upfuse_cuda_headers.

find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

# LLVM Support, linked statically. Its own CMake package would add libraries that upfuse never calls, such as Z3.
# -DLLVM_CONFIG=llvm-config-19 or -DLLVM_DIR=... picks a version.
set(llvm_programs llvm-config)
foreach(version RANGE 14 21)
  list(APPEND llvm_programs llvm-config-${version})
endforeach()
find_program(LLVM_CONFIG NAMES ${llvm_programs} NAMES_PER_DIR HINTS ${LLVM_DIR}/../../../bin ${LLVM_DIR}/../bin ${LLVM_ROOT}/bin)
if(LLVM_CONFIG)
  foreach(part includedir libdir)
    execute_process(COMMAND ${LLVM_CONFIG} --${part} OUTPUT_VARIABLE llvm_${part} OUTPUT_STRIP_TRAILING_WHITESPACE)
  endforeach()
endif()
if(NOT EXISTS "${llvm_libdir}/libLLVMSupport.a")
  message(FATAL_ERROR "LLVM 14 or later was not found. Install llvm-dev, or run tools/setup.sh.")
endif()
find_library(TINFO_LIBRARY tinfo)
add_library(upfuse_llvm INTERFACE)
target_include_directories(upfuse_llvm SYSTEM INTERFACE ${llvm_includedir})
target_link_libraries(upfuse_llvm INTERFACE ${llvm_libdir}/libLLVMSupport.a ${llvm_libdir}/libLLVMDemangle.a
                      $<$<BOOL:${TINFO_LIBRARY}>:${TINFO_LIBRARY}> ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(upfuse_llvm INTERFACE LINKER:--as-needed LINKER:--gc-sections)

find_path(YAML_CPP_INCLUDE_DIR yaml-cpp/yaml.h)
# Programs take the archive. Debian's is not position-independent, so shared libraries cannot.
find_library(YAML_CPP_SHARED_LIBRARY yaml-cpp)
find_library(YAML_CPP_LIBRARY NAMES libyaml-cpp.a yaml-cpp)
if(NOT YAML_CPP_INCLUDE_DIR OR NOT YAML_CPP_LIBRARY)
  message(FATAL_ERROR "yaml-cpp was not found. Install libyaml-cpp-dev, or run tools/setup.sh.")
endif()
add_library(upfuse_yaml INTERFACE)
target_include_directories(upfuse_yaml SYSTEM INTERFACE ${YAML_CPP_INCLUDE_DIR})
target_link_libraries(upfuse_yaml INTERFACE $<IF:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,MODULE_LIBRARY>,${YAML_CPP_SHARED_LIBRARY},${YAML_CPP_LIBRARY}>)

# NVIDIA's libraries are opened at run time, so the build needs only their headers, and where to look for them.
set(cuda_roots ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda
               ${PROJECT_SOURCE_DIR}/.deps/nvidia/cu13 ${PROJECT_SOURCE_DIR}/.deps/nvidia/cudnn)
find_path(CUDA_INCLUDE_DIR nvrtc.h HINTS ${cuda_roots} PATH_SUFFIXES include)
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${cuda_roots} PATH_SUFFIXES include)
find_library(NVRTC_LIBRARY NAMES libnvrtc.so.13 libnvrtc.so.12 NAMES_PER_DIR HINTS ${cuda_roots} PATH_SUFFIXES lib64 lib)
find_library(CUDNN_LIBRARY NAMES libcudnn.so.9 HINTS ${cuda_roots} PATH_SUFFIXES lib64 lib)
if(NOT CUDA_INCLUDE_DIR OR NOT CUDNN_INCLUDE_DIR OR NOT NVRTC_LIBRARY OR NOT CUDNN_LIBRARY)
  message(FATAL_ERROR "NVRTC and cuDNN 9 were not both found. Set CUDAToolkit_ROOT, or run tools/setup.sh.")
endif()
cmake_path(GET NVRTC_LIBRARY PARENT_PATH nvrtc_dir)
cmake_path(GET CUDNN_LIBRARY PARENT_PATH cudnn_dir)
add_library(upfuse_cuda_headers INTERFACE)
target_include_directories(upfuse_cuda_headers SYSTEM INTERFACE ${CUDA_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR})
target_compile_definitions(upfuse_cuda_headers INTERFACE UPFUSE_NVRTC_DIR="${nvrtc_dir}" UPFUSE_CUDNN_DIR="${cudnn_dir}")
