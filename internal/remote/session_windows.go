package remote

import "syscall"

// ownSession is for localhost and openSSH, which are refused here.
func ownSession(attributes *syscall.SysProcAttr) *syscall.SysProcAttr { return attributes }
