file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB device_headers CONFIGURE_DEPENDS device/*.cuh)
set(embed ${PROJECT_SOURCE_DIR}/tools/cmake/embed_headers.cmake)
add_custom_command(
  OUTPUT device_headers.inc
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/device -DOUTPUT=device_headers.inc -P ${embed}
  DEPENDS ${device_headers} ${embed})

add_library(upfuse_compiler STATIC ${sources} device_headers.inc)
target_include_directories(upfuse_compiler PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(upfuse_compiler PUBLIC upfuse_ir upfuse_cuda_headers)
