# megcore::megcore, megcore::static and megcore::headers, as the installed package defines them.

add_library(megcore_headers INTERFACE)
target_include_directories(megcore_headers SYSTEM INTERFACE
  ${megcore_header_folders} "${PROJECT_SOURCE_DIR}/integrations/glog")
add_library(megcore::headers ALIAS megcore_headers)

megcore_find_files(sources *.c ${CORE_FOLDERS})
add_library(megcore_objects OBJECT ${sources})
megcore_set_options(megcore_objects)
# The static library is made from machine code, which link-time optimisation would put off.
target_compile_options(megcore_objects PRIVATE ${CORE_OPTIONS} -fno-lto)
set_source_files_properties(${VECTORIZED_FILES} PROPERTIES COMPILE_OPTIONS "${VECTORIZED_OPTIONS}")

set(version_script "${PROJECT_SOURCE_DIR}/tools/install/libmegcore.lds")
add_library(megcore_shared SHARED $<TARGET_OBJECTS:megcore_objects>)
set_target_properties(megcore_shared PROPERTIES
  OUTPUT_NAME megcore VERSION ${VERSION} SOVERSION ${MAJOR} LINK_DEPENDS "${version_script}")
target_link_options(megcore_shared PRIVATE
  ${SHARED_LIBRARY_OPTIONS} -fno-fast-math "SHELL:-Xlinker \"--version-script=${version_script}\"")
target_link_libraries(megcore_shared PRIVATE ${LIBC} INTERFACE megcore_headers)
add_library(megcore::megcore ALIAS megcore_shared)

# One object whose hidden symbols are local, made as in tools/install/rules.bzl. CMAKE_LINKER may be
# lld, which lacks the option.
if(CMAKE_C_COMPILER_TARGET AND CMAKE_C_COMPILE_OPTIONS_TARGET)
  set(for_target "${CMAKE_C_COMPILE_OPTIONS_TARGET}${CMAKE_C_COMPILER_TARGET}")
else()
  set(for_target "")
endif()
separate_arguments(compiler_arguments UNIX_COMMAND "${CMAKE_C_COMPILER_ARG1}")
execute_process(COMMAND "${CMAKE_C_COMPILER}" ${compiler_arguments} ${for_target} -print-prog-name=ld
  OUTPUT_VARIABLE linker OUTPUT_STRIP_TRAILING_WHITESPACE)
set(sealed "${PROJECT_BINARY_DIR}/${CMAKE_CFG_INTDIR}/megcore.pic.o")
add_custom_command(OUTPUT "${sealed}"
  COMMAND "${linker}" -r --force-group-allocation -o "${sealed}" $<TARGET_OBJECTS:megcore_objects>
  COMMAND "${CMAKE_OBJCOPY}" --localize-hidden "${sealed}"
  DEPENDS megcore_objects $<TARGET_OBJECTS:megcore_objects>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(megcore_static STATIC "${sealed}")
set_target_properties(megcore_static PROPERTIES
  OUTPUT_NAME megcore LINKER_LANGUAGE C EXCLUDE_FROM_ALL ${megcore_on_demand})
target_link_libraries(megcore_static INTERFACE megcore_headers -Wl,-z,nodelete ${LIBC})
add_library(megcore::static ALIAS megcore_static)
