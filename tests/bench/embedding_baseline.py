"""The usual embedding loop, as in CLAM and TRIDENT: OpenSlide and PIL in a DataLoader."""

import openslide
import torch
from PIL import Image
from torchvision import transforms

from sitecal_client.embedding.bag_file import read_coords, read_record


class Tiles(torch.utils.data.Dataset):
    """The tiles of these bags, read again from their slides. Finding them costs it nothing."""

    def __init__(self, bags, preprocessing):
        self.tiles, self.opened = [], {}
        for bag in bags:
            record = read_record(bag)
            corners = read_coords(bag).tolist()
            self.tiles += [(record.slide, corner, record.tile_level0) for corner in corners]
        mode = transforms.InterpolationMode(preprocessing.interpolation)
        self.transform = transforms.Compose(
            [
                transforms.Resize(preprocessing.before_crop, mode),
                *([transforms.CenterCrop(preprocessing.pixels)] if preprocessing.resized else []),
                transforms.ToTensor(),
                transforms.Normalize(*preprocessing.mean_and_std),
            ]
        )

    def __len__(self):
        return len(self.tiles)

    def __getitem__(self, number):
        path, corner, side = self.tiles[number]
        if path not in self.opened:
            self.opened[path] = openslide.OpenSlide(path)
        region = self.opened[path].read_region(corner, 0, (side, side))
        if region.getpixel((side - 1, side - 1))[3] < 255:  # over the slide's edge
            region = Image.alpha_composite(Image.new("RGBA", region.size, "white"), region)
        return self.transform(region.convert("RGB"))
