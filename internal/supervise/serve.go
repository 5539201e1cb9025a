package supervise

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"
)

// Serve answers on listener until the group stops. The daemon ends if the listener does.
func (g *Group) Serve(listener net.Listener, handler http.Handler) {
	server := &http.Server{
		Handler: handler, ReadTimeout: 30 * time.Second, IdleTimeout: 30 * time.Second,
		ErrorLog: slog.NewLogLogger(g.Log.Handler(), slog.LevelDebug),
	}
	g.Go(func(ctx context.Context) {
		context.AfterFunc(ctx, func() { _ = server.Close() })
		if err := server.Serve(listener); ctx.Err() == nil {
			g.Fail(err)
		}
	})
}
