/* The sizes of the model and of its cache. This is C, OpenCL C, CUDA and GLSL at once. */
#ifndef EXAMPLES_NETWORK_SIZES_H_
#define EXAMPLES_NETWORK_SIZES_H_

#define VOCABULARY 50
#define LAYERS 2
#define WIDTH 48     /* of a token's vector, */
#define HEAD_SIZE 12 /* and of one head's part of it */
#define HIDDEN 80    /* the MLP's width */

#define SEQUENCES 3
#define STEPS 14
#define LENGTH (STEPS + 1) /* tokens in a finished sequence */
#define NO_TOKEN (-1)

#define PAGE_TOKENS 4 /* a page holds a key and then a value for each */
#define PAGES 16      /* in each layer's cache */
#define TABLE_SIZE ((STEPS + PAGE_TOKENS - 1) / PAGE_TOKENS)

#endif
