# cmake -DWAY=find_package|fetch_content -DSOURCE=... -DBUILD=... -DGENERATOR=... -DCOMPILER=... -P check.cmake
# Builds tests/package/project in a scratch folder.

execute_process(COMMAND mktemp -d OUTPUT_VARIABLE scratch OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

function(give_up cause)
  file(REMOVE_RECURSE ${scratch})
  message(FATAL_ERROR "${cause}")
endfunction()

# Sets `output`.
function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${scratch} RESULT_VARIABLE status OUTPUT_VARIABLE text ERROR_VARIABLE text)
  if(NOT status EQUAL 0)
    give_up("${ARGN}\n${text}")
  endif()
  set(output "${text}" PARENT_SCOPE)
endfunction()

function(expect pattern)
  if(NOT output MATCHES "${pattern}")
    give_up("'${pattern}' is not in:\n${output}")
  endif()
endfunction()

set(ENV{UPFUSE_CACHE_DIR} ${scratch}/cache)
set(ENV{CUDA_VISIBLE_DEVICES} -1)
file(COPY ${SOURCE}/tests/package/project DESTINATION ${scratch})
file(COPY_FILE ${SOURCE}/tools/examples/upsample.cpp ${scratch}/project/main.cpp)
file(WRITE ${scratch}/project/up.yaml "{inputs: {x: [64]}, ops: [relu]}")
set(configure ${CMAKE_COMMAND} -S project -B build -G ${GENERATOR} -DCMAKE_CXX_COMPILER=${COMPILER} "-DCMAKE_CXX_FLAGS=${FLAGS}")

if(WAY STREQUAL find_package)
  run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${scratch}/installed)
  file(GLOB_RECURSE installed RELATIVE ${scratch}/installed ${scratch}/installed/*)

  # The archive holds the same, and works wherever it is unpacked.
  cmake_path(REPLACE_FILENAME CMAKE_COMMAND cpack OUTPUT_VARIABLE cpack)
  run(${cpack} --config ${BUILD}/CPackConfig.cmake -B ${scratch}/packed)
  file(GLOB archive ${scratch}/packed/upfuse-*.tar.gz)
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${scratch}/unpacked)
  file(REMOVE_RECURSE ${scratch}/installed ${scratch}/packed)
  file(GLOB prefix ${scratch}/unpacked/*)
  file(GLOB_RECURSE unpacked RELATIVE ${prefix} ${prefix}/*)
  if(NOT unpacked STREQUAL installed)
    give_up("The archive holds ${unpacked}, not ${installed}")
  endif()

  list(FILTER unpacked INCLUDE REGEX "\\.(h|cmake)$")
  foreach(name IN LISTS unpacked)
    file(READ ${prefix}/${name} text)
    string(FIND "${text}" "${SOURCE}/" checkout)
    if(checkout GREATER -1 OR text MATCHES "#include [<\"](llvm|yaml|cud|nvrtc|ir/|compiler/|runtime/)")
      give_up("${name} needs something that is not installed")
    endif()
  endforeach()

  run(${configure} -DCMAKE_PREFIX_PATH=${prefix})
  run(${CMAKE_COMMAND} --build build)
  run(build/app)
  expect("conv_transpose")
  run(${prefix}/bin/upfuse check build/up.upfuse)
  expect("sm_90: 1 kernel")
else()
  foreach(part CMakeLists.txt compiler ir runtime tools)
    file(COPY ${SOURCE}/${part} DESTINATION ${scratch}/origin)
  endforeach()
  set(git git -C origin -c user.name=test -c user.email=test@invalid -c commit.gpgsign=false)
  run(${git} init --initial-branch main)
  run(${git} add .)
  run(${git} commit --message "The working tree")
  run(${configure} -DUPFUSE_URL=file://${scratch}/origin -DLLVM_CONFIG=${LLVM_CONFIG} -DCUDAToolkit_ROOT=${CUDA_ROOT}
      -DCUDNN_INCLUDE_DIR=${CUDNN_INCLUDE_DIR} -DCUDNN_LIBRARY=${CUDNN_LIBRARY} -DCMAKE_EXPORT_COMPILE_COMMANDS=ON)

  # Only the project's own file is compiled: all of upfuse would take minutes.
  file(STRINGS ${scratch}/build/compile_commands.json line REGEX "\"command\":.*project/main.cpp")
  string(REGEX REPLACE ",$" "" line "${line}")
  string(JSON command GET "{${line}}" command)
  if(command MATCHES "llvm|-Wextra|-fvisibility")
    give_up("upfuse's own flags reach the project: ${command}")
  endif()
  run(sh -c "cd build && ${command}")
endif()
file(REMOVE_RECURSE ${scratch})
