file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)

# The cache keeps what the compiler has made, which holds only for the code that made it.
file(GLOB_RECURSE fingerprinted CONFIGURE_DEPENDS ../compiler/* ../ir/*.cpp ../ir/*.h archive/* tune/*)
set(fingerprint ${PROJECT_SOURCE_DIR}/tools/cmake/fingerprint.cmake)
add_custom_command(
  OUTPUT fingerprint.inc
  COMMAND ${CMAKE_COMMAND} "-DFILES=${fingerprinted}" -DOUTPUT=fingerprint.inc -P ${fingerprint}
  DEPENDS ${fingerprinted} ${fingerprint}
  COMMENT "Hashing the compiler's sources"
  VERBATIM)

add_library(upfuse_runtime STATIC ${sources} fingerprint.inc)
target_include_directories(upfuse_runtime PUBLIC include PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
target_include_directories(upfuse_runtime SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(upfuse_runtime PUBLIC upfuse_compiler)
target_precompile_headers(upfuse_runtime REUSE_FROM upfuse_ir)
# Clang cannot read LLVM 14's JSON.h as C++20.
set_source_files_properties(files/safetensors_header.cpp PROPERTIES COMPILE_OPTIONS -std=c++17 SKIP_PRECOMPILE_HEADERS ON)

# The library that users link. It exports the public API alone: a host such as Triton brings its own LLVM.
add_library(upfuse SHARED $<TARGET_OBJECTS:upfuse_ir> $<TARGET_OBJECTS:upfuse_compiler> $<TARGET_OBJECTS:upfuse_runtime>)
add_library(upfuse::upfuse ALIAS upfuse)
target_include_directories(upfuse PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                         $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/ir/include>)
target_compile_features(upfuse PUBLIC cxx_std_20)
target_link_libraries(upfuse PRIVATE upfuse_llvm ${YAML_CPP_SHARED_LIBRARY})
target_link_options(upfuse PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(upfuse PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
