# cmake -DFILES=... -DOUTPUT=... -P fingerprint.cmake
# Writes one hash of all FILES as a string literal.

foreach(path IN LISTS FILES)
  file(SHA256 ${path} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 hash "${hashes}")
file(WRITE ${OUTPUT} "\"${hash}\"\n")
