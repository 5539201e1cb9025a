package yamldoc

import "strings"

var wordSeparators = strings.NewReplacer("-", "", "_", "", " ", "")

// Nearest returns the candidate that is spelt most like word, and whether it
// is close enough to be a slip of the hand. Case and separators do not count.
func Nearest(word string, candidates []string) (nearest string, similar bool) {
	const longest = 64
	simplify := func(s string) string { return wordSeparators.Replace(strings.ToLower(s[:min(len(s), longest)])) }
	word = simplify(word)
	var least int
	for i, candidate := range candidates {
		if distance := editDistance(word, simplify(candidate)); i == 0 || distance < least {
			nearest, least = candidate, distance
		}
	}
	return nearest, nearest != "" && least <= min(3, max(1, len(word)/3))
}

// editDistance counts the bytes to add, drop, change or swap to turn a into b.
func editDistance(a, b string) int {
	cost := make([][]int, len(a)+1)
	for i := range cost {
		cost[i] = make([]int, len(b)+1)
		for j := range cost[i] {
			switch {
			case i == 0 || j == 0:
				cost[i][j] = i + j
			case a[i-1] == b[j-1]:
				cost[i][j] = cost[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				cost[i][j] = 1 + min(cost[i-2][j-2], cost[i-1][j], cost[i][j-1])
			default:
				cost[i][j] = 1 + min(cost[i-1][j-1], cost[i-1][j], cost[i][j-1])
			}
		}
	}
	return cost[len(a)][len(b)]
}
