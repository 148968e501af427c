#pragma once

#include <string>
#include <vector>

namespace upfuse::test {

/// A file as NumPy writes it. `shape` and `fortran_order` are Python's text.
template <class Element>
std::string npy_bytes(const std::string& type, const std::string& shape, const std::vector<Element>& values,
                      const std::string& fortran_order = "False") {
  constexpr char kHeaderBytes = 118;
  std::string header = "{'descr': '" + type + "', 'fortran_order': " + fortran_order + ", 'shape': " + shape + ", }";
  header.resize(kHeaderBytes - 1, ' ');
  return "\x93NUMPY" + std::string{1, 0, kHeaderBytes, 0} + header + "\n" +
         std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Element));
}

}  // namespace upfuse::test
