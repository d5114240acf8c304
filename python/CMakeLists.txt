# What the wheel holds beside the Python source: the library, the command and two extension modules.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

function(ridgeline_add_extension name)
  nanobind_add_module(${name} STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN ridgeline ${ARGN})
  ridgeline_configure_target(${name})
  target_link_libraries(${name} PRIVATE ridgeline_dlpack)
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL)
endfunction()

ridgeline_find_sources(op_bindings ops "/binding[.]cpp$")
ridgeline_add_extension(_native
  binding/family.cpp binding/invocation.cpp binding/native.cpp binding/router.cpp ${op_bindings})
target_include_directories(_native PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(_native PRIVATE ridgeline)

# Apart, so that importing the ops does not load the harness.
ridgeline_add_extension(_measure binding/measure.cpp binding/python_variants.cpp)
target_link_libraries(_measure PRIVATE ridgeline_cli)

set_target_properties(_native _measure PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(ridgeline_command PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS _native _measure DESTINATION ridgeline)
install(TARGETS ridgeline DESTINATION ridgeline/lib)
install(TARGETS ridgeline_command DESTINATION ridgeline/bin)
install(PROGRAMS launcher.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME ridgeline)
