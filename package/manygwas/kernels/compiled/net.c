// One elastic-net path by coordinate descent, with glmnet's grid, order of updates and stopping
// rules (Friedman, Hastie and Tibshirani 2010; strong rules from Tibshirani et al. 2012). Following
// it so closely makes near-ties in cross-validation fall the same way.
//
// Plain vector types and a fixed order of sums give the same bits on every processor.

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef float Lanes __attribute__((vector_size(32), aligned(4)));
typedef float Four __attribute__((vector_size(16)));
#define INLINE static inline __attribute__((always_inline))
#define FOUR(k) _Pragma("GCC unroll 4") for (int k = 0; k < 4; k++)
enum { MOST_PASSES = 100000 };

typedef struct {
    const Lanes *x;  // (variants, vectors)
    Lanes *residual;
    long vectors, actives;
    float threshold, shrink;
    int32_t *active, *place;  // those that have ever moved, in that order; each one's place, or -1
    float *beta;              // by place
    Four *earlier;            // by place: its products with the earlier ones of its group of four
} Path;

// The products of four variants with one vector.
INLINE Four dots(const Lanes *const *x, const Lanes *y, long vectors) {
    Lanes sums[4] = {0};
    for (long v = 0; v < vectors; v++) FOUR(k) sums[k] += x[k][v] * y[v];
    Four h[4];
    FOUR(k) {
        Lanes s = sums[k];
        h[k] = (Four){s[0], s[1], s[2], s[3]} + (Four){s[4], s[5], s[6], s[7]};
    }
#define MIX(a, b, i, j) ((Four){a[i], a[j], b[i], b[j]})
    Four left = MIX(h[0], h[1], 0, 1) + MIX(h[0], h[1], 2, 3);
    Four right = MIX(h[2], h[3], 0, 1) + MIX(h[2], h[3], 2, 3);
    return MIX(left, right, 0, 2) + MIX(left, right, 1, 3);
}

// Of up to four listed variants. Spare places repeat the last.
INLINE Four listed_dots(const Path *path, const int32_t *listed, long count, const Lanes *y,
                        const Lanes **x) {
    FOUR(k) x[k] = path->x + listed[k < count ? k : count - 1] * path->vectors;
    return dots(x, y, path->vectors);
}

INLINE float updated(const Path *path, float unpenalised) {
    float t = path->threshold, low = unpenalised < t ? unpenalised : t;
    return (unpenalised - (low > -t ? low : -t)) * path->shrink;
}

// Each pass gives its largest squared change. This one takes four variants at a time, and corrects
// their gradients for each other's steps, so that an update need not wait for the residual.
static float active_pass(Path *shared) {
    const Path path = *shared;
    float largest = 0;
    for (long first = 0; first < path.actives; first += 4) {
        const Lanes *x[4];
        long count = path.actives - first;
        Four gradient = listed_dots(&path, path.active + first, count, path.residual, x);
        float step[4] = {0};
        FOUR(k) if (k < count) {
            float old = path.beta[first + k], unpenalised = gradient[k] + old;
            FOUR(j) if (j < k) unpenalised -= step[j] * path.earlier[first + k][j];
            step[k] = (path.beta[first + k] = updated(&path, unpenalised)) - old;
            largest = step[k] * step[k] > largest ? step[k] * step[k] : largest;
        }
        for (long v = 0; v < path.vectors; v++)
            path.residual[v] -= (step[0] * x[0][v] + step[1] * x[1][v]) +
                                (step[2] * x[2][v] + step[3] * x[3][v]);
    }
    return largest;
}

static float strong_pass(Path *path, const int32_t *strong, long strongs) {
    float largest = 0;
    for (long next = 0; next < strongs;) {
        const Lanes *x[4], *group[4];
        long count = strongs - next < 4 ? strongs - next : 4;
        Four gradient = listed_dots(path, strong + next, count, path->residual, x);
        for (long k = 0; k < count; k++) {
            int32_t variant = strong[next++], place = path->place[variant];
            float old = place < 0 ? 0 : path->beta[place], now = updated(path, gradient[k] + old);
            if (now == old) continue;
            if (place < 0) {
                place = path->place[variant] = path->actives++;
                path->active[place] = variant;
                path->earlier[place] =
                    listed_dots(path, path->active + place / 4 * 4, place % 4 + 1, x[k], group);
            }
            path->beta[place] = now;
            for (long v = 0; v < path->vectors; v++) path->residual[v] -= (now - old) * x[k][v];
            largest = (now - old) * (now - old) > largest ? (now - old) * (now - old) : largest;
            break;  // the other gradients are stale
        }
    }
    return largest;
}

// Moves the weak variants whose gradient exceeds `cut` to the strong ones. Both stay in order.
static bool promote(int32_t *lists, long *strongs, long variants, float *gradient, float cut) {
    bool any = false;
    for (long n = *strongs; n < variants; n++)
        if (gradient[lists[n]] > cut) any = true, gradient[lists[n]] = INFINITY;
    if (!any) return false;
    long strong = 0, weak = 0;
    for (long variant = 0; variant < variants; variant++) weak += gradient[variant] == INFINITY;
    *strongs = weak;
    for (long variant = 0; variant < variants; variant++)
        lists[gradient[variant] == INFINITY ? strong++ : weak++] = variant;
    return true;
}

static void weak_gradients(const Path *path, const int32_t *weak, long count, float *gradient) {
    for (long first = 0; first < count; first += 4) {
        const Lanes *x[4];
        Four found = listed_dots(path, weak + first, count - first, path->residual, x);
        FOUR(k) if (first + k < count) gradient[weak[first + k]] = fabsf(found[k]);
    }
}

// x: (variants, samples) and y: centred rows of length 1 or 0, padded with zeros to a multiple of 8.
// y becomes the residual. `active` gets the variants that moved, followed by -1, and each row of
// `betas` (steps, variants) starts with their coefficients. Gives the steps taken, or -1.
long net_path(const float *x, long variants, long samples, float *y, double alpha,
              const double *lambdas, long steps, double tolerance, int32_t *active, float *betas) {
    Four *room = calloc(variants, 2 * sizeof(Four));
    if (!room) return -1;
    float *beta = (float *)(room + variants), *gradient = beta + variants;
    int32_t *place = (int32_t *)(gradient + variants), *lists = place + variants;
    Path path = {(const Lanes *)x, (Lanes *)y, samples / 8, 0, 0, 0, active, place, beta, room};
    for (long n = 0; n < variants; n++) lists[n] = n, place[n] = active[n] = -1;
    weak_gradients(&path, lists, variants, gradient);
    long strongs = 0, step = 1, passes = 0;
    double explained = 0;
    for (bool iterated = false; step < steps && passes < MOST_PASSES;) {
        double lambda = lambdas[step], before = explained;
        path.threshold = lambda * alpha, path.shrink = 1 / (1 + lambda * (1 - alpha));
        // Below 500 variants glmnet sweeps them all.
        float cut = variants < 500 ? -1 : alpha * (2 * lambda - lambdas[step - 1]);
        promote(lists, &strongs, variants, gradient, cut);
        for (bool iterate = iterated; passes++ < MOST_PASSES;) {
            while (iterate && active_pass(&path) >= tolerance && passes < MOST_PASSES) passes++;
            iterated |= iterate = strong_pass(&path, lists, strongs) >= tolerance;
            if (iterate) continue;
            weak_gradients(&path, lists + strongs, variants - strongs, gradient);
            if (!promote(lists, &strongs, variants, gradient, path.threshold)) break;
        }
        if (passes >= MOST_PASSES) break;  // as in glmnet, the path ends before this step
        memcpy(betas + step++ * variants, beta, path.actives * sizeof *beta);
        explained = 1;
        for (long sample = 0; sample < samples; sample++) explained -= (double)y[sample] * y[sample];
        if (step >= 5 && (explained > 0.999 || explained - before < 1e-5 * explained)) break;
    }
    free(room);
    return step;
}
