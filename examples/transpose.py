"""Tune a C kernel of your own on two shapes. The second search starts from the first."""

import numpy as np

import costmodel as cm

SOURCE = """
void transpose(const float *x, float *out, long rows, long cols) {
#pragma omp parallel for collapse(2)
    for (long top = 0; top < rows; top += TILE_ROWS)
        for (long left = 0; left < cols; left += TILE_COLS)
            for (long j = left; j < left + TILE_COLS && j < cols; j++)
                for (long i = top; i < top + TILE_ROWS && i < rows; i++)
                    out[j * rows + i] = x[i * cols + j];
}
"""
SIZES = [4, 8, 16, 32, 64, 128, 256]
SPACE = cm.Space(TILE_ROWS=SIZES, TILE_COLS=SIZES)


def tune(rows: int, cols: int) -> cm.Result:
    x = np.random.default_rng(0).random((rows, cols), np.float32)
    out = np.empty((cols, rows), np.float32)
    return cm.rank_then_measure(
        lambda config: cm.CKernel(
            SOURCE, "transpose", defines=config, args=(x, out, rows, cols), outputs=(out,)
        ),
        SPACE,
        k=6,
        reference=x.T,
        baseline={"TILE_ROWS": 4, "TILE_COLS": 4},
        shape={"rows": rows, "cols": cols},
    )


for shape in [(1024, 1024), (2000, 700)]:
    result = tune(*shape)
    print(f"{shape}: best {result.best.config}, {result.speedup:.2f}x over the baseline")
