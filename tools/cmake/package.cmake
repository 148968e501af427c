# What `cmake --install` and `cpack` hold: the program, the library, its headers, its manual and a CMake package.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/upfuse)
install(TARGETS upfuse upfuse_cli EXPORT upfuse INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ir/include/ runtime/include/ TYPE INCLUDE)
install(DIRECTORY docs specs DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(EXPORT upfuse NAMESPACE upfuse:: FILE upfuseTargets.cmake DESTINATION ${package_dir})
file(CONFIGURE OUTPUT package/upfuseConfig.cmake @ONLY CONTENT [[include("${CMAKE_CURRENT_LIST_DIR}/upfuseTargets.cmake")]])
write_basic_package_version_file(package/upfuseConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  string(TOLOWER upfuse-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR} CPACK_PACKAGE_FILE_NAME)
  include(CPack)
endif()
