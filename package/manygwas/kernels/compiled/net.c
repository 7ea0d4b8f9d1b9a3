// One elastic-net path by coordinate descent, with glmnet's grid, order of updates and stopping
// rules (Friedman, Hastie and Tibshirani 2010; strong rules from Tibshirani et al. 2012). Following
// it so closely makes near-ties in cross-validation fall the same way. With many samples,
// `gram_path` solves the same problem from the variants' products with each other.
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
#define EIGHT(k) _Pragma("GCC unroll 8") for (int k = 0; k < 8; k++)
enum { MOST_PASSES = 100000 };

typedef struct {
    float threshold, shrink;
} Penalty;

INLINE Penalty penalty_of(double lambda, double alpha) {
    return (Penalty){lambda * alpha, 1 / (1 + lambda * (1 - alpha))};
}

typedef struct {
    const Lanes *x;  // (variants, vectors)
    Lanes *residual;
    long vectors, actives;
    Penalty penalty;
    int32_t *active, *place;  // those that have ever moved, in that order; each one's place, or -1
    float *beta;              // by place
    Four *earlier;            // by place: its products with the earlier ones of its group of four
} Path;

// Of the lanes of each of four vectors.
INLINE Four totals(const Lanes *sums) {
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

// The products of four variants with one vector.
INLINE Four dots(const Lanes *const *x, const Lanes *y, long vectors) {
    Lanes sums[4] = {0};
    for (long v = 0; v < vectors; v++) FOUR(k) sums[k] += x[k][v] * y[v];
    return totals(sums);
}

// Of up to four listed variants. Spare places repeat the last.
INLINE Four listed_dots(const Path *path, const int32_t *listed, long count, const Lanes *y,
                        const Lanes **x) {
    FOUR(k) x[k] = path->x + listed[k < count ? k : count - 1] * path->vectors;
    return dots(x, y, path->vectors);
}

INLINE float updated(Penalty penalty, float unpenalised) {
    float t = penalty.threshold, low = unpenalised < t ? unpenalised : t;
    return (unpenalised - (low > -t ? low : -t)) * penalty.shrink;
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
            step[k] = (path.beta[first + k] = updated(path.penalty, unpenalised)) - old;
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
            float old = place < 0 ? 0 : path->beta[place];
            float now = updated(path->penalty, gradient[k] + old);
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

// x: (variants, samples) and y: centred rows of length 1 or 0, padded with zeros to a multiple
// of 8. y becomes the residual. `active` gets the variants that moved, followed by -1, and each row
// of `betas` (steps, variants) starts with their coefficients. Gives the steps taken, or -1.
long net_path(const float *x, long variants, long samples, float *y, double alpha,
              const double *lambdas, long steps, double tolerance, int32_t *active, float *betas) {
    Four *room = calloc(variants, 2 * sizeof(Four));
    if (!room) return -1;
    float *beta = (float *)(room + variants), *gradient = beta + variants;
    int32_t *place = (int32_t *)(gradient + variants), *lists = place + variants;
    Path path = {(const Lanes *)x, (Lanes *)y, samples / 8, 0, {0}, active, place, beta, room};
    for (long n = 0; n < variants; n++) lists[n] = n, place[n] = active[n] = -1;
    weak_gradients(&path, lists, variants, gradient);
    long strongs = 0, step = 1, passes = 0;
    double explained = 0;
    for (bool iterated = false; step < steps && passes < MOST_PASSES;) {
        double lambda = lambdas[step], before = explained;
        path.penalty = penalty_of(lambda, alpha);
        // Below 500 variants glmnet sweeps them all.
        float cut = variants < 500 ? -1 : alpha * (2 * lambda - lambdas[step - 1]);
        promote(lists, &strongs, variants, gradient, cut);
        for (bool iterate = iterated; passes++ < MOST_PASSES;) {
            while (iterate && active_pass(&path) >= tolerance && passes < MOST_PASSES) passes++;
            iterated |= iterate = strong_pass(&path, lists, strongs) >= tolerance;
            if (iterate) continue;
            weak_gradients(&path, lists + strongs, variants - strongs, gradient);
            if (!promote(lists, &strongs, variants, gradient, path.penalty.threshold)) break;
        }
        if (passes >= MOST_PASSES) break;  // as in glmnet, the path ends before this step
        memcpy(betas + step++ * variants, beta, path.actives * sizeof *beta);
        explained = 1;
        for (long sample = 0; sample < samples; sample++)
            explained -= (double)y[sample] * y[sample];
        if (step >= 5 && (explained > 0.999 || explained - before < 1e-5 * explained)) break;
    }
    free(room);
    return step;
}

// Variants i and j have the correlation (gram[i][j] - offset[i] offset[j]) scale[i] scale[j].
typedef struct {
    const float *gram, *offset, *scale, *with_y;
    long variants, actives;
    int32_t *active, *place;
    // The lower triangle of the active variants' correlations, in tiles of 8 x 8. It is half the
    // size of the square, and so stays in the cache for longer.
    Lanes *tiles;
    float *beta, *pull, *moves;  // by place, and 0 beyond the last. `pull` is the gradient.
    float *gradient, *sums;      // by variant
} Gram;

INLINE Lanes *tiles_of(const Gram *path, long group) {
    return path->tiles + 4 * group * (group + 1);
}

static long activate(Gram *path, long variant) {
    long place = path->place[variant] = path->actives++, group = place / 8, k = place % 8;
    const float *row = path->gram + variant * path->variants;
    float offset = path->offset[variant], scale = path->scale[variant];
    Lanes *tiles = tiles_of(path, group), *corner = tiles + 8 * group;
    if (!k) memset(tiles, 0, 8 * (group + 1) * sizeof *tiles);
    path->active[place] = variant;
    for (long n = 0; n < place; n++) {
        long other = path->active[n];
        float product = row[other] - offset * path->offset[other];
        ((float *)(tiles + n / 8 * 8 + k))[n % 8] = product * scale * path->scale[other];
    }
    for (long j = 0; j < k; j++) corner[j][k] = corner[k][j];
    corner[k][k] = 1;
    return place;
}

// A group's tiles serve twice: to learn of the earlier groups' moves, and to tell them of its own.
static float triangle_pass(const Gram *path, Penalty penalty) {
    Lanes *pull = (Lanes *)path->pull, *moves = (Lanes *)path->moves;
    float largest = 0;
    for (long group = 0; 8 * group < path->actives; group++) {
        const Lanes *tiles = tiles_of(path, group), *corner = tiles + 8 * group;
        Lanes sums[8] = {0};
        for (long v = 0; v < group; v++) EIGHT(k) sums[k] += tiles[8 * v + k] * moves[v];
        Four a = totals(sums), b = totals(sums + 4);
        Lanes own = pull[group] -= (Lanes){a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]};
        float *beta = path->beta + 8 * group, step[8];
        EIGHT(k) {
            float old = beta[k], unpenalised = own[k] + old;
            EIGHT(j) if (j < k) unpenalised -= step[j] * corner[k][j];
            path->moves[8 * group + k] = step[k] = (beta[k] = updated(penalty, unpenalised)) - old;
            largest = step[k] * step[k] > largest ? step[k] * step[k] : largest;
        }
        for (long v = 0; v <= group; v++) {
            const Lanes *t = tiles + 8 * v;
            pull[v] -= ((step[0] * t[0] + step[1] * t[1]) + (step[2] * t[2] + step[3] * t[3])) +
                       ((step[4] * t[4] + step[5] * t[5]) + (step[6] * t[6] + step[7] * t[7]));
        }
    }
    return largest;
}

// Every variant's gradient, from the coefficients alone, so that rounding does not build up.
static void refresh(const Gram *path) {
    long variants = path->variants;
    float *restrict sums = memset(path->sums, 0, variants * sizeof(float));
    double centre = 0;
    for (long next = 0; next < path->actives;) {
        const float *x[8];
        float w[8];
        EIGHT(k) {
            while (next < path->actives && path->beta[next] == 0) next++;
            long variant = next < path->actives ? path->active[next] : 0;
            w[k] = next < path->actives ? path->beta[next++] * path->scale[variant] : 0;
            x[k] = path->gram + variant * variants, centre += w[k] * path->offset[variant];
        }
        for (long n = 0; n < variants; n++)
            sums[n] += ((w[0] * x[0][n] + w[1] * x[1][n]) + (w[2] * x[2][n] + w[3] * x[3][n])) +
                       ((w[4] * x[4][n] + w[5] * x[5][n]) + (w[6] * x[6][n] + w[7] * x[7][n]));
    }
    for (long n = 0; n < variants; n++)
        path->gradient[n] =
            path->with_y[n] - (sums[n] - (float)centre * path->offset[n]) * path->scale[n];
}

// Updates the variants that are not active yet, in order. Gives the largest squared change.
static float admit(Gram *path, Penalty penalty) {
    float largest = 0, *restrict gradient = path->gradient;
    for (long variant = 0; variant < path->variants; variant++) {
        if (path->place[variant] >= 0 || fabsf(gradient[variant]) <= penalty.threshold) continue;
        float step = path->beta[activate(path, variant)] = updated(penalty, gradient[variant]);
        float weight = step * path->scale[variant], offset = path->offset[variant];
        const float *row = path->gram + variant * path->variants;
        for (long n = 0; n < path->variants; n++)
            gradient[n] -= (row[n] - offset * path->offset[n]) * path->scale[n] * weight;
        largest = step * step > largest ? step * step : largest;
    }
    for (long n = 0; n < path->actives; n++) path->pull[n] = gradient[path->active[n]];
    return largest;
}

// Carries a path on from step `first`, at least 1, to before `last`. `about` holds the offsets, the
// scales and the correlations with y. Fills those rows of `betas` (steps, variants), which are 0,
// and of `explained`. Gives the steps that the path then has, or -1.
long gram_path(const float *gram, const float *about, long variants, double alpha,
               const double *lambdas, long first, long last, double tolerance, float *betas,
               double *explained) {
    long groups = (variants + 7) / 8, size = 8 * groups, step = first, passes = 0;
    float *room = calloc(8 * size, sizeof *room), *earlier = room + 5 * size;
    Lanes *tiles = aligned_alloc(64, 4 * groups * (groups + 1) * sizeof *tiles);
    if (!room || !tiles) return free(room), free(tiles), -1;
    int32_t *active = (int32_t *)(room + 6 * size), *place = active + size;
    Gram path = {gram, about, about + variants, about + 2 * variants, variants, 0, active, place,
                 tiles, room, room + size, room + 2 * size, room + 3 * size, room + 4 * size};
    const float *start = betas + (first - 1) * variants, *before = start - (first > 1) * variants;
    for (long n = 0; n < variants; n++) {
        place[n] = -1;
        if (start[n] != 0 || before[n] != 0) path.beta[activate(&path, n)] = before[n];
    }
    refresh(&path);
    memcpy(earlier, path.gradient, variants * sizeof *earlier);
    for (long n = 0; n < path.actives; n++) path.beta[n] = start[active[n]];
    refresh(&path);
    for (; step < last; step++) {
        // A path is nearly straight, so a step starts halfway along that line. The whole way would
        // magnify what earlier steps left unconverged.
        float *row = betas + step * variants, onward = lambdas[step] / lambdas[step - 1] / 2;
        before = row - (step > 1 ? 2 : 1) * variants;
        for (long n = 0; n < path.actives; n++)
            path.beta[n] += onward * (path.beta[n] - before[active[n]]);
        for (long n = 0; n < variants; n++) {
            float now = path.gradient[n];
            path.gradient[n] += onward * (now - earlier[n]), earlier[n] = now;
        }
        Penalty penalty = penalty_of(lambdas[step], alpha);
        admit(&path, penalty);
        do {
            while (triangle_pass(&path, penalty) >= tolerance && passes < MOST_PASSES) passes++;
            refresh(&path);
        } while (admit(&path, penalty) >= tolerance);
        if (passes >= MOST_PASSES) break;
        explained[step] = 0;
        for (long n = 0; n < path.actives; n++) {
            row[active[n]] = path.beta[n];
            explained[step] += path.beta[n] * ((double)path.with_y[active[n]] + path.pull[n]);
        }
    }
    free(room), free(tiles);
    return step;
}
