add_subdirectory(onnx)

file(GLOB sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(upfuse_cli ${sources})
add_executable(upfuse::cli ALIAS upfuse_cli)
set_target_properties(upfuse_cli PROPERTIES OUTPUT_NAME upfuse EXPORT_NAME cli)
target_compile_definitions(upfuse_cli PRIVATE UPFUSE_VERSION="${PROJECT_VERSION}")
target_link_libraries(upfuse_cli PRIVATE upfuse_import)
if(UPFUSE_ONNX)
  add_dependencies(upfuse_cli upfuse_onnx)
  # Where both look for the reader.
  set_property(TARGET upfuse upfuse_cli APPEND PROPERTY BUILD_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
endif()
# Clang cannot read LLVM 14's JSON.h as C++20.
set_source_files_properties(cli/bench.cpp PROPERTIES COMPILE_OPTIONS -std=c++17)

add_executable(upfuse_example examples/upsample.cpp)
target_link_libraries(upfuse_example PRIVATE upfuse::upfuse)

add_executable(upfuse_schedules fit/schedules.cpp)
target_link_libraries(upfuse_schedules PRIVATE upfuse_runtime)
