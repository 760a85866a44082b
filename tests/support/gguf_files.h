/* GGUF files of plain floats, as other tools' converters write them. */
#ifndef DF_TESTS_SUPPORT_GGUF_FILES_H
#define DF_TESTS_SUPPORT_GGUF_FILES_H

#include "support/tensors.h"

/* The file's `metadata` may also hold numbers, booleans and lists. Shapes are stored as they are.
 */
void save_gguf(const tensor_file *file, const char *path);
/* Sets the keys of a JSON object, which may have single quotes, in its metadata. */
void set_gguf_keys(tensor_file *file, const char *keys);

typedef struct llama_cpp_files {
    tensor_file *model, *mmproj;
} llama_cpp_files;

/* The fixtures' text encoder, with the names and keys of llama.cpp's converter. */
llama_cpp_files llama_cpp_encoder(void);

#endif
