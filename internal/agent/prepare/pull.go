package prepare

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"nomad-driver-elastic/internal/host/image"
)

// pull has the helper do one thing with a registry.
func (p *Preparation) pull(ctx context.Context, step string, action image.Action, reference string) (image.Image, error) {
	p.run.Progress(step, "")
	request := image.Request{Action: action, Reference: reference, Cache: p.spec.Environment.Cache}
	if path := p.task.Config.RegistryAuth; path != "" {
		var err error
		if request.Logins, err = p.read(p.inTask(path)); err != nil {
			return image.Image{}, fmt.Errorf("registry_auth: %w", err)
		}
	}
	childIn, input, inErr := os.Pipe()
	replies, childOut, outErr := os.Pipe()
	defer closeAll(input, replies)
	if err := errors.Join(inErr, outErr, p.openCache()); err != nil {
		closeAll(childIn, childOut)
		return image.Image{}, err
	}
	helper, err := p.sandbox.StartHelper([]string{"nomad-driver-elastic", image.Command}, p.spec.Environment.PullEnv,
		childIn, childOut, os.Stderr, p.holder.File)
	closeAll(childIn, childOut)
	if err != nil {
		return image.Image{}, err
	}
	go killWhenDone(ctx, helper)
	defer helper.Exit()
	_ = json.NewEncoder(input).Encode(request) // a helper that is gone gives no reply
	for decoder := json.NewDecoder(replies); ; {
		var reply image.Reply
		switch err := decoder.Decode(&reply); {
		case err != nil:
			closeAll(replies)
			return image.Image{}, fmt.Errorf("the process that pulls it ended with code %d", helper.Exit().Code)
		case reply.Error != "":
			return image.Image{}, errors.New(reply.Error)
		case reply.Progress == "":
			return reply.Image, nil
		}
		p.run.Progress(step, reply.Progress)
	}
}
