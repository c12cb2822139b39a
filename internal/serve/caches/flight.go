package caches

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/singleflight"
)

// A flightGroup shares one slow operation between the requests that need it: at
// most one runs for each key. The zero value is ready.
type flightGroup struct{ flights singleflight.Group }

// Do joins the flight for key, or starts it. Each caller waits only as long as
// its own context allows. The flight has its own timeout, so that the others do
// not fail when the caller that started it gives up.
func (g *flightGroup) Do(
	ctx context.Context, key string, timeout time.Duration, operation func(context.Context) (string, error),
) (string, error) {
	results := g.flights.DoChan(key, func() (_ any, err error) {
		defer func() {
			// singleflight would end the process.
			if cause := recover(); cause != nil {
				err = fmt.Errorf("panic: %v", cause)
			}
		}()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
		defer cancel()
		return operation(ctx)
	})
	select {
	case result := <-results:
		text, _ := result.Val.(string)
		return text, result.Err
	case <-ctx.Done():
		return "", fmt.Errorf("no answer within the request's time: %w", ctx.Err())
	}
}
