# cmake -DFOLDER=... -DOUTPUT=... -P embed_headers.cmake
# Writes each .cuh file of FOLDER as a `{name, text},` entry.

file(GLOB headers RELATIVE ${FOLDER} ${FOLDER}/*.cuh)
file(WRITE ${OUTPUT} "")
foreach(header IN LISTS headers)
  file(READ ${FOLDER}/${header} text)
  file(APPEND ${OUTPUT} "{\"${header}\", R\"embedded(${text})embedded\"},\n")
endforeach()
