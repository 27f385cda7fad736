package main

import "context"

// The names of the cases.
const (
	torchWarm       = "torch/elastic-preload"
	torchCold       = "torch/elastic"
	torchrunTuned   = "torch/torchrun-tuned"
	torchrunDefault = "torch/torchrun-default"
	torchFloor      = "torch/floor"
	paddleWarm      = "paddle/elastic-preload"
	paddleCold      = "paddle/elastic"
	paddleLaunch    = "paddle/launch-tuned"
	paddleFloor     = "paddle/floor"
	trainerWarm     = "trainer/elastic-preload"
	trainerCold     = "trainer/elastic"
	trainerTorchrun = "trainer/torchrun-tuned"
	trainingSpeed   = "speed"
	imageCase       = "image"

	stateLarge    = "state/large/elastic"
	stateTorchrun = "state/large/torchrun-tuned"
	torchftLarge  = "state/large/torchft"
	stepsLarge    = "state/large/steps"
	stateSmall    = "state/small/elastic"
	torchftSmall  = "state/small/torchft"
	stepsSmall    = "state/small/steps"
	stateTrainer  = "state/trainer"
)

// These take long, and their figures hardly vary.
var rareCases = []string{torchrunDefault, stepsSmall, stateTrainer}

type benchCase struct {
	name string
	// peer is true for another project's launcher. A trial that it fails is reported, but is no error.
	peer bool
	run  func(context.Context, *bench) error
}

func allCases() []benchCase {
	recovery := func(name, environment string, peer bool, open func(*trial) (launcher, error)) benchCase {
		return benchCase{name, peer, func(ctx context.Context, b *bench) error { return runTrials(ctx, b, name, environment, open) }}
	}
	stepCost := func(name string, width, stepsInTurn int) benchCase {
		return benchCase{name: name, run: func(ctx context.Context, b *bench) error { return measureStepCost(ctx, b, name, width, stepsInTurn) }}
	}
	return []benchCase{
		recovery(torchWarm, "torch", false, openElastic(true)),
		recovery(torchrunTuned, "torch", true, openTorchrun(true)),
		recovery(torchCold, "torch", false, openElastic(false)),
		recovery(torchFloor, "torch", false, openFloor),
		recovery(torchrunDefault, "torch", true, openTorchrun(false)),
		recovery(paddleWarm, "paddle", false, openElastic(true)),
		recovery(paddleLaunch, "paddle", true, openPaddleLaunch),
		recovery(paddleCold, "paddle", false, openElastic(false)),
		recovery(paddleFloor, "paddle", false, openFloor),
		recovery(trainerWarm, huggingFace, false, openElastic(true)),
		recovery(trainerTorchrun, huggingFace, true, openTorchrun(true)),
		recovery(trainerCold, huggingFace, false, openElastic(false)),
		{name: trainingSpeed, run: measureSpeed},
		{name: imageCase, run: measureImage},
		recovery(stateLarge, "torch", false, openElastic(true)),
		recovery(stateTorchrun, "torch", true, openTorchrun(true)),
		recovery(torchftLarge, torchft, true, openTorchft),
		recovery(stateSmall, "torch", false, openElastic(true)),
		recovery(torchftSmall, torchft, true, openTorchft),
		stepCost(stepsLarge, largeWidth, 2),
		stepCost(stepsSmall, smallWidth, 10),
		recovery(stateTrainer, huggingFace, false, openElastic(true)),
	}
}
