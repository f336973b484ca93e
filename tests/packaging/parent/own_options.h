/* The parent's build puts this before every file, megcore's too. */
#if defined(IS_PARENT) && (!defined(__FAST_MATH__) || __STDC_VERSION__ != 199901L)
#error "megcore has changed its parent's options"
#elif !defined(IS_PARENT) && (defined(__FAST_MATH__) || __STDC_VERSION__ != 201112L)
#error "megcore is compiled with options of its parent's that do not suit it"
#endif
