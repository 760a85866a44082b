/* Stored matrices to floats. Variants: CODES, OUT, and RUN, the columns of a thread: 1, or 8 if the
 * width is a multiple of that and all rows start on 16 bytes. */

DF_FN void decode_eight(float (&v)[8], const df_matrix &m, long row, long k)
{
    const char *codes = row_of<char>(m.codes, row);
    if (CODES == DF_CODES_NVFP4_TILED || CODES == DF_CODES_NVFP4_ROWS) {
        const unsigned nibbles = *(const unsigned *)(codes + k / 2);
        const float scale = block_scale<CODES>(m, row, k);
        DF_UNROLL for (int j = 0; j < 8; j++)
        {
            v[j] = df_unpack_e2m1(nibbles >> 4 * (j ^ 1) & 15) * scale;
        }
    } else if (CODES == DF_CODES_INT8 || CODES == DF_CODES_E4M3) {
        const unsigned long bytes = *(const unsigned long *)(codes + k);
        DF_UNROLL for (int j = 0; j < 8; j++)
        {
            const unsigned char code = bytes >> 8 * j;
            v[j] = CODES == DF_CODES_INT8 ? (signed char)code : df_unpack_e4m3(code);
        }
    } else if (CODES == DF_CODES_BF16) {
        load(v, (const bf16 *)codes + k);
    } else if (CODES == DF_CODES_F32) {
        load(v, (const float *)codes + k);
    } else {
        DF_UNROLL for (int j = 0; j < 8; j++)
        {
            v[j] = element<CODES>(m, row, k + j);
        }
    }
}

DF_KERNEL(256) df_decode(const df_decode_arguments a)
{
    const unsigned long runs = a.cols / RUN, number = thread_number();
    const long row = number / runs, k = number % runs * RUN;
    if (row >= a.rows)
        return;
    const float scale = row_scale(a.from, row);
    OUT *out = row_of<OUT>(a.out, row) + k;
    if (RUN == 1) {
        put(out, element<CODES>(a.from, row, k) * scale);
        return;
    }
    float v[8];
    decode_eight(v, a.from, row, k);
    DF_UNROLL for (int j = 0; j < 8; j++)
    {
        v[j] *= scale;
    }
    store(out, v);
}

#if RUN == 1
DF_KERNEL(256) df_spot_decode(const df_decode_arguments a)
{
    const long row = a.sample[blockIdx.y], k = thread_number();
    if (k >= a.cols)
        return;
    const float want = element<CODES>(a.from, row, k) * row_scale(a.from, row);
    a.values[blockIdx.y * a.cols + k] = {widen(row_of<OUT>(a.out, row)[k]), want,
                                         fabsf(want) * DF_BF16_STEP};
}
#endif
