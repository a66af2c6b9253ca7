cmake_minimum_required(VERSION 3.18)
project(deepprof LANGUAGES C ASM)

set(ARCH native/arch/${CMAKE_SYSTEM_PROCESSOR})
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT IS_DIRECTORY ${CMAKE_SOURCE_DIR}/${ARCH})
  message(FATAL_ERROR "deepprof runs on Linux on x86-64, and this is "
                      "${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

option(DEEPPROF_WERROR "Treat warnings as errors" OFF)

file(GLOB SOURCES CONFIGURE_DEPENDS native/*.c ${ARCH}/*.c ${ARCH}/*.S)
add_library(deepprof SHARED ${SOURCES})
set_target_properties(deepprof PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
# A root's entry and exit pass through many small files.
include(CheckIPOSupported)
check_ipo_supported(RESULT CAN_INLINE_ACROSS_FILES LANGUAGES C)
set_target_properties(deepprof PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${CAN_INLINE_ACROSS_FILES})
set_source_files_properties(native/bytes.c PROPERTIES COMPILE_OPTIONS -fno-lto)
target_include_directories(deepprof PRIVATE native ${ARCH})
target_compile_definitions(deepprof PRIVATE _GNU_SOURCE)

# Hooks run between any two functions of the program, so the runtime may touch no vector register.
# Its watcher thread has no thread-local storage, where the stack protector keeps its canary.
set(RUNTIME_OPTIONS -O2 -mgeneral-regs-only -fno-stack-protector -U_FORTIFY_SOURCE
    -fasynchronous-unwind-tables -fno-strict-aliasing
    -Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes)
target_compile_options(deepprof PRIVATE
  "$<$<COMPILE_LANGUAGE:C>:${RUNTIME_OPTIONS}>" $<$<BOOL:${DEEPPROF_WERROR}>:-Werror>)
target_link_options(deepprof PRIVATE "LINKER:-z,initfirst,-z,now,-z,nodelete,-z,defs,--as-needed")
# Parts of libc itself since glibc 2.34.
target_link_libraries(deepprof PRIVATE pthread dl)

add_executable(calibration native/calibration/${CMAKE_SYSTEM_PROCESSOR}.S)

install(TARGETS deepprof calibration DESTINATION deepprof/record)
install(FILES native/format.h DESTINATION deepprof/record)
install(FILES native/include/deepprof.h DESTINATION deepprof/record/include)
