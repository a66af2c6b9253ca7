/* Stand-ins, at link time only, for the libpthread and libdl of glibc 2.17.
 *
 * glibc 2.34 moved these functions into libc and gave them a new version. A runtime that asks for
 * them where they were, under the version that they had, loads with old and new alike. */
#ifdef LIBDL
void dlsym(void) {}
#else
void pthread_create(void) {}
void pthread_detach(void) {}
void pthread_key_create(void) {}
void pthread_setspecific(void) {}
#endif
