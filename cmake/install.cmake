# What `cmake --install` puts where. The pkg-config and CMake files find the rest by their own
# place, so an installed tree can be moved.
if(SKBUILD) # the Python package carries the library, its headers and examples, and the program
  install(TARGETS ditfuse_shared LIBRARY DESTINATION ditfuse)
  install(DIRECTORY include examples DESTINATION ditfuse)
  install(TARGETS ditfuse RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  if(MPI_FOUND)
    install(TARGETS ditfuse-mpi LIBRARY DESTINATION ditfuse)
    install(TARGETS ditfuse-mpi LIBRARY DESTINATION ${SKBUILD_SCRIPTS_DIR})
  endif()
  return()
endif()

include(CMakePackageConfigHelpers)

# What a release offers keeps working, so the soname never has to change.
set_target_properties(ditfuse_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
  EXPORT_NAME ditfuse)
install(TARGETS ditfuse ditfuse_static)
install(TARGETS ditfuse_shared EXPORT ditfuse INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ditfuse TYPE INCLUDE)
if(MPI_FOUND)
  install(TARGETS ditfuse-mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ditfuse)
install(EXPORT ditfuse NAMESPACE ditfuse:: FILE ditfuseConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(ditfuseConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/ditfuseConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH includes_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
  ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(packaging/ditfuse.pc.in ditfuse.pc @ONLY)
configure_file(packaging/ditfuse.1.in ditfuse.1 @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ditfuse.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES ${PROJECT_BINARY_DIR}/ditfuse.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES packaging/completion.bash RENAME ditfuse
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs examples TYPE DOC)
