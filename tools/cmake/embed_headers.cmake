# cmake -DFOLDER=... -DOUTPUT=... -P embed_headers.cmake
# Writes each .cuh file under FOLDER as a `{name, text},` entry. Kernels include them by name alone.

file(GLOB_RECURSE headers ${FOLDER}/*.cuh)
file(WRITE ${OUTPUT} "")
foreach(header IN LISTS headers)
  file(READ ${header} text)
  cmake_path(GET header FILENAME name)
  file(APPEND ${OUTPUT} "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
