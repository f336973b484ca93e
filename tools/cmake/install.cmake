# The libraries, headers and packages, where tools/install/BUILD puts them. The folder is `lib` on
# every distribution, since the packages and the search for plugins rely on that.

# Debian's CMake would otherwise give libraries another mode.
set(CMAKE_INSTALL_SO_NO_EXE 0)

install(TARGETS megcore_static DESTINATION lib)
install(TARGETS megcore_shared DESTINATION lib)
install(FILES LICENSE DESTINATION share/doc/megcore)

megcore_find_files(headers *.h ${PUBLIC_HEADER_FOLDERS} integrations/glog)
install(FILES ${headers} DESTINATION include)

function(megcore_install_templates pattern destination)
  megcore_find_files(templates ${pattern}.in tools/install)
  foreach(template IN LISTS templates)
    get_filename_component(name "${template}" NAME_WLE)
    # In a folder of its own, so that find_package does not take the build for an installation.
    configure_file("${template}" "packages/${name}" @ONLY)
    install(FILES "${PROJECT_BINARY_DIR}/packages/${name}" DESTINATION ${destination})
  endforeach()
endfunction()

megcore_install_templates(*.pc lib/pkgconfig)
megcore_install_templates(*.cmake lib/cmake/megcore)
