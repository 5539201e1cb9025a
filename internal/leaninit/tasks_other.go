//go:build go1.27

package leaninit

func pendingTasks() []task { return nil }
