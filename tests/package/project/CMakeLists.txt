# Somebody else's project. check.cmake copies it away from the checkout, with the example as its main.cpp.
cmake_minimum_required(VERSION 3.22)
project(outside CXX)

if(UPFUSE_URL)
  include(FetchContent)
  FetchContent_Declare(upfuse GIT_REPOSITORY ${UPFUSE_URL} GIT_TAG main)
  FetchContent_MakeAvailable(upfuse)
else()
  find_package(upfuse 0.1 REQUIRED)
endif()

add_executable(app main.cpp)
target_link_libraries(app PRIVATE upfuse::upfuse)

add_custom_command(OUTPUT up.upfuse COMMAND upfuse::cli build ${PROJECT_SOURCE_DIR}/up.yaml --output up.upfuse)
add_custom_target(bundle ALL DEPENDS up.upfuse)
